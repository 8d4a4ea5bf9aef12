#include <gtest/gtest.h>

#include "common/checkpoint/configs/generation_config.h"
#include "common/checkpoint/configs/model_config.h"
#include "tests/support/checkpoint_copy.h"
#include "worker/models/parts/attention.h"
#include "worker/models/registry.h"

namespace relight::checkpoint {
namespace {

using models::read_model_config;

Result<ModelConfig> llama_with(std::string_view overrides) {
  return read_model_config(fixture("tiny-llama"), overrides);
}

RopeConfig rope_of(const Result<ModelConfig>& read) {
  const ModelConfig config = must(read);
  return models::read_attention(models::Loader(config)).rope;
}

TEST(ModelConfig, RefusesByNameWhatItWouldMisread) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"architectures": ["MambaForCausalLM"]})", "MambaForCausalLM is not supported"},
      {R"({"architectures": []})", "architectures"},
      {R"({"rope_scaling": {"type": "spiral"}})", R"(rope_scaling.type is "spiral")"},
      {R"({"rope_scaling": {"rope_type": "linear"}})", "rope_scaling.factor is missing"},
      {R"({"hidden_act": "mish"})", R"(hidden_act is "mish")"},
      {R"({"hidden_size": "64"})", R"(hidden_size is "64")"},
      {R"({"vocab_size": -1})", "vocab_size is -1"},
      {R"({"num_hidden_layers": 1e12})", "num_hidden_layers"},
      {R"({"num_key_value_heads": 3})", "must divide the 4 heads"},
      {R"({"head_dim": 7})", "an even number"},
      {R"({"quantization_config": {"quant_method": "bitsandbytes"}})", "bitsandbytes"},
      {R"({"quantization_config": {"quant_method": "gptq", "bits": 3}})", "bits is 3"},
      {R"({"quantization_config": {"quant_method": "awq", "version": "gemv"}})", "gemv"},
      {R"({"quantization_config": {"quant_method": "gptq", "checkpoint_format": "marlin"}})",
       "marlin"},
      {R"({"quantization_config": {"quant_method": "compressed-tensors",
                                   "format": "mxfp6-pack-quantized"}})",
       "mxfp6"},
      {"[1]", "--hf-overrides must be a JSON object"},
  };
  for (const auto& [overrides, message] : cases) {
    EXPECT_TRUE(fails_with(llama_with(overrides), message)) << overrides;
  }
}

TEST(ModelConfig, ReadsAFileAsAnEditorOnWindowsSavesIt) {
  const CheckpointCopy copy("tiny-llama");
  std::string text = "\xEF\xBB\xBF";
  for (const char c : must(read_file(copy.path() / "config.json"))) {
    text += c == '\n' ? "\r\n" : std::string(1, c);
  }
  copy.write("config.json", text);
  EXPECT_EQ(must(read_model_config(copy.path())).hidden_size, 64);
}

TEST(ModelConfig, NamesAFileThatIsMissingOrCutShort) {
  const TempFolder folder;
  EXPECT_TRUE(fails_with(read_model_config(folder.path()), "config.json"));
  folder.write("config.json", R"({"architectures": [)");
  EXPECT_TRUE(fails_with(read_model_config(folder.path()), "config.json"));
}

TEST(ModelConfig, AnOverrideInEitherSpellingBeatsAFileInTheOther) {
  EXPECT_EQ(rope_of(llama_with(R"({"rope_theta": 7})")).theta, 7);
  EXPECT_EQ(must(llama_with(R"({"torch_dtype": "float16"})")).stored_dtype, DType::kF16);
  const RopeConfig rope = rope_of(read_model_config(
      fixture("v4-llama3"), R"({"rope_parameters": {"rope_type": "linear", "factor": 2}})"));
  EXPECT_EQ(rope.type, RopeType::kLinear);
  EXPECT_EQ(rope.theta, 500);
}

TEST(ModelConfig, AnOverrideOfRopeKeepsTheThetaAndWidthThatItLeavesOut) {
  const RopeConfig stated = rope_of(read_model_config(fixture("qwen3_5")));
  ASSERT_EQ(std::pair(stated.theta, stated.dimensions), std::pair(1000.0, 8));
  for (const char* overrides :
       {R"({"rope_parameters": {"rope_type": "yarn", "factor": 2}})",
        R"({"text_config": {"rope_parameters": {"rope_type": "yarn", "factor": 2}}})",
        R"({"rope_scaling": {"type": "yarn", "factor": 2}})"}) {
    const RopeConfig rope = rope_of(read_model_config(fixture("qwen3_5"), overrides));
    EXPECT_EQ(rope.type, RopeType::kYarn) << overrides;
    EXPECT_EQ(std::pair(rope.theta, rope.dimensions), std::pair(1000.0, 8)) << overrides;
  }
  const RopeConfig both = rope_of(read_model_config(
      fixture("qwen3_5"),
      R"({"rope_theta": 7, "partial_rotary_factor": 1, "rope_parameters": {"rope_type": "default"}})"));
  EXPECT_EQ(std::pair(both.theta, both.dimensions), std::pair(7.0, 16));
}

TEST(ModelConfig, AnOverrideReachesTheRopeOfEachTypeOfLayer) {
  const auto thetas = [](std::string_view overrides) {
    const ModelConfig config = must(read_model_config(fixture("gemma3"), overrides));
    const Fields ropes = config.fields().object("rope_parameters");
    const auto theta = [&](const char* type, const char* outer) {
      return ropes.object(type).positive("rope_theta", config.fields().positive(outer, 1));
    };
    return std::pair(theta("full_attention", "rope_theta"),
                     theta("sliding_attention", "rope_local_base_freq"));
  };
  EXPECT_EQ(thetas(R"({"rope_parameters": {"full_attention": {"rope_type": "default"}}})"),
            std::pair(5000.0, 100.0));
  EXPECT_EQ(thetas(R"({"rope_theta": 7, "rope_local_base_freq": 8})"), std::pair(7.0, 8.0));
}

TEST(ModelConfig, DerivesTheContextFromTheRopeType) {
  const auto lengths = [](const Result<ModelConfig>& config) {
    return std::pair(must(config).default_max_length, must(config).max_length);
  };
  EXPECT_EQ(lengths(llama_with("")), std::pair(8192, 8192));
  EXPECT_EQ(lengths(llama_with(R"({"rope_scaling": {"type": "linear", "factor": 2}})")),
            std::pair(16384, 16384));
  EXPECT_EQ(lengths(llama_with(R"({"rope_scaling": {"type": "yarn", "factor": 4}})")),
            std::pair(8192, 32768));
  EXPECT_EQ(lengths(read_model_config(fixture("v4-llama3"))), std::pair(256, 256));
  EXPECT_EQ(lengths(read_model_config(fixture("phi3"))), std::pair(32, 256));
  EXPECT_EQ(lengths(read_model_config(fixture("gemma3"))), std::pair(256, 256));
  EXPECT_EQ(lengths(read_model_config(fixture("gpt2"))), std::pair(128, 128));
}

TEST(ModelConfig, ReadsTheQuantizationFileOfOlderTools) {
  const CheckpointCopy copy("tiny-llama");
  copy.write("quantize_config.json", R"({"bits": 4, "group_size": -1, "desc_act": true})");
  const QuantizationConfig config = must(read_model_config(copy.path())).quantization;
  EXPECT_EQ(config.format, QuantizedFormat::kGptq);
  EXPECT_TRUE(config.zeros_minus_one && config.activation_order);
}

TEST(ModelConfig, ReadsModelOptsOwnFileAndRefusesItsOtherSchemesByName) {
  const CheckpointCopy copy("modelopt-mixed-experts");
  copy.edit("config.json", R"({"quantization_config": null})");
  EXPECT_EQ(must(read_model_config(copy.path())).quantization.method, "modelopt");
  copy.write("hf_quant_config.json", R"({"quantization": {"quant_algo": "MIXED_PRECISION",
      "quantized_layers": {"lm_head": {"quant_algo": "NVFP4_AWQ"}}}})");
  EXPECT_TRUE(fails_with(read_model_config(copy.path()), "lm_head.quant_algo is \"NVFP4_AWQ\""));
}

TEST(ModelConfig, TakesBlockFp8AsDeepSeekMiniMaxAndTransformersSpellIt) {
  for (const char* rest :
       {R"("fmt": "e4m3", "scale_fmt": "ue8m0", "weight_block_size": [128, 128])",
        R"("fmt": "float8_e4m3fn", "weight_block_size": [128, 128])",
        R"("activation_scheme": "dynamic")"}) {
    const QuantizationConfig config =
        must(llama_with(
                 fmt::format(R"({{"quantization_config": {{"quant_method": "fp8", {}}}}})", rest)))
            .quantization;
    EXPECT_EQ(config.group_rows, std::vector{128}) << rest;
    EXPECT_EQ(config.group_columns, std::vector{128}) << rest;
  }
}

TEST(Split, AnImpossibleOneListsTheSizesThatWork) {
  const ModelConfig config =
      must(llama_with(R"({"num_attention_heads": 28, "num_key_value_heads": 4})"));
  EXPECT_TRUE(check_split(config, 4, 2));
  EXPECT_TRUE(fails_with(check_split(config, 7, 1), "sizes that work are 1, 2, 4, 28."));
  EXPECT_TRUE(fails_with(check_split(config, 1, 3), "Sizes from 1 to 2 work."));
}

TEST(SentenceTransformers, DecidePoolingNormalisationAndLength) {
  const ModelConfig roberta = must(read_model_config(fixture("xlm-roberta")));
  EXPECT_TRUE(roberta.is_encoder && !roberta.can_generate && !roberta.pooler.activates);
  EXPECT_EQ(roberta.pooler.modes, std::vector{Pooling::kFirst});

  const CheckpointCopy older("tiny-bert");
  older.write("1_Pooling/config.json",
              R"({"pooling_mode_cls_token": false, "pooling_mode_mean_tokens": true})");
  older.write("sentence_bert_config.json", R"({"max_seq_length": 100, "do_lower_case": true})");
  const ModelConfig bert = must(read_model_config(older.path()));
  EXPECT_EQ(bert.pooler.modes, std::vector{Pooling::kMean});
  EXPECT_TRUE(bert.pooler.activates && bert.pooler.text.lowercase);
  EXPECT_EQ(bert.max_length, 100);
}

TEST(SentenceTransformers, AModuleOrPoolingThatWouldBeSkippedIsRefused) {
  const CheckpointCopy copy("tiny-bert");
  copy.edit("1_Pooling/config.json", R"({"pooling_mode": "median"})");
  EXPECT_TRUE(fails_with(read_model_config(copy.path()), "no such pooling"));
  copy.write("modules.json", R"([{"type": "sentence_transformers.models.Dense"}])");
  EXPECT_TRUE(fails_with(read_model_config(copy.path()), "Dense"));
}

TEST(GenerationConfig, GivesDefaultsUnlessToldNotToAndAlwaysTheEosTokens) {
  const CheckpointCopy copy("tiny-llama");
  copy.edit("generation_config.json",
            R"({"temperature": 0.5, "top_k": 20, "max_new_tokens": 9, "eos_token_id": [2, 5]})");
  const GenerationConfig own = must(read_generation_config(copy.path()));
  EXPECT_EQ(own.sampling.temperature, 0.5);
  EXPECT_EQ(own.default_max_tokens, 9);
  EXPECT_EQ(own.max_tokens_cap, std::nullopt);

  const GenerationConfig neutral =
      must(read_generation_config(copy.path(), "vllm", R"({"max_new_tokens": 3})"));
  EXPECT_EQ(neutral.sampling, SamplingParams());
  EXPECT_EQ(neutral.max_tokens_cap, 3);
  EXPECT_EQ(neutral.eos_tokens, (std::vector<Token>{2, 5}));
  EXPECT_TRUE(
      fails_with(read_generation_config(copy.path(), "auto", R"({"top_p": 2})"), "top_p is 2"));
}

}  // namespace
}  // namespace relight::checkpoint
