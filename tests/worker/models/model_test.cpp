// Every expected value comes from the tools that wrote the fixtures. See tests/fixtures/README.md.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <map>

#include "common/checkpoint/configs/model_config.h"
#include "common/checkpoint/safetensors.h"
#include "tests/support/checkpoint_copy.h"
#include "tests/worker/models/ranks.h"
#include "worker/models/registry.h"
#include "worker/models/shares.h"

namespace relight::models {
namespace {

// Mean errors, in nats. Integer kernels quantize their activations too, so tests/common/checkpoint
// checks the weights themselves more closely.
constexpr double kFloat32Error = 1e-4;
constexpr double kQuantizedError = 0.08;

template <typename T>
std::vector<T> numbers(const json::value& array) {
  std::vector<T> values;
  for (const json::value& item : array.as_array()) values.push_back(item.to_number<T>());
  return values;
}

json::object expected_of(std::string_view name) {
  return must(read_json_object(fixture(name) / "expected.json"));
}

std::vector<float> logprobs_of(std::string_view name) {
  return numbers<float>(expected_of(name).at("logprobs"));
}

const std::vector<Token>& prompt() {
  static const std::vector<Token> tokens = numbers<Token>(expected_of("tiny-llama").at("prompt"));
  return tokens;
}

double mean_error(const std::vector<float>& actual, const std::vector<float>& expected) {
  EXPECT_EQ(actual.size(), expected.size());
  double sum = 0;
  for (size_t i = 0; i < expected.size(); ++i) sum += std::fabs(actual.at(i) - expected[i]);
  return sum / expected.size();
}

std::vector<float> score(const Deployment& deployment) {
  return on_every_rank(deployment, [](TestRank& rank) { return rank.score(prompt())[0]; });
}

Result<void> try_loading(const Deployment& deployment) {
  LocalVault vault;
  return TestRank(deployment, 0, vault).load();
}

const auto test_name = [](const auto& info) {
  std::string name = info.param;
  std::ranges::replace(name, '-', '_');
  return name;
};

class Architecture : public testing::TestWithParam<std::string> {};

TEST_P(Architecture, MatchesTransformersInEveryLayout) {
  const checkpoint::ModelConfig config = must(read_model_config(fixture(GetParam())));
  const int32_t most_ranks = checkpoint::check_split(config, 4, 2) ? 4 : 2;
  for (const auto& [tensor_ranks, stages] : {std::pair(1, 1), {2, 1}, {1, 2}, {most_ranks, 2}}) {
    EXPECT_LT(
        mean_error(score({fixture(GetParam()), tensor_ranks, stages}), logprobs_of(GetParam())),
        kFloat32Error)
        << tensor_ranks << " ranks in " << stages << " stages";
  }
}

INSTANTIATE_TEST_SUITE_P(, Architecture, testing::ValuesIn(family_fixtures()), test_name);

class Format : public testing::TestWithParam<const char*> {};

TEST_P(Format, MatchesItsMakersWeightsInEveryLayout) {
  for (const int32_t tensor_ranks : {1, 2, 4}) {
    EXPECT_LT(mean_error(score({fixture(GetParam()), tensor_ranks}), logprobs_of(GetParam())),
              kQuantizedError)
        << tensor_ranks << " ranks";
  }
}

INSTANTIATE_TEST_SUITE_P(
    , Format,
    testing::Values("fp8-block", "ct-fp8-static", "ct-fp8-channel", "ct-fp8-block", "ct-w8a8",
                    "ct-w4a16", "ct-w4a16-asymmetric", "ct-w4a16-reordered-experts",
                    "tiny-mixtral-w4a16", "gptq-4bit-reordered", "gptq-8bit", "gptq-v2", "awq",
                    "auto-round", "auto-round-asymmetric", "qwen3_5-fp8", "qwen3_5-w4a16",
                    "qwen3_5-nvfp4", "ct-nvfp4-experts", "ct-mxfp4", "ct-mxfp8", "modelopt-nvfp4",
                    "modelopt-mxfp4", "modelopt-fp8", "modelopt-mixed-experts", "gpt-oss-mxfp4",
                    "native-ministral"),
    test_name);

TEST(MistralFiles, GiveTheLogprobsOfTransformersOwn) {
  for (const char* name : {"native-mixtral", "native-mistral4"}) {
    for (const int32_t ranks : {1, 2}) {
      EXPECT_LT(mean_error(score({fixture(name), ranks, ranks}), logprobs_of(name)), kFloat32Error)
          << name;
    }
  }
}

// The layout of AutoFP8, which llmcompressor keeps under another quant_method.
TEST(Fp8, MayHaveOneScaleForEachMatrix) {
  const Deployment deployment{.folder = fixture("ct-fp8-static"),
                              .overrides = R"({"quantization_config":
                                  {"quant_method": "fp8", "activation_scheme": "static"}})"};
  EXPECT_LT(mean_error(score(deployment), logprobs_of("ct-fp8-static")), kFloat32Error);
}

TEST(Rope, EveryTypeMatchesTransformers) {
  const json::object variants = expected_of("llama-biased").at("variants").as_object();
  ASSERT_GE(variants.size(), 5);
  for (const auto& variant : variants) {
    const Deployment deployment{.folder = fixture("llama-biased"),
                                .overrides = to_json(variant.value().at("overrides"))};
    EXPECT_LT(mean_error(score(deployment), numbers<float>(variant.value().at("logprobs"))),
              kFloat32Error)
        << variant.key();
  }
}

TEST(Windows, OfFilesWithoutLayerTypesAreThoseThatTransformersDerives) {
  for (const char* name : {"qwen2", "gemma2", "gemma3"}) {
    const std::string without = R"({"layer_types": null, "sliding_window_pattern": 2})";
    EXPECT_EQ(score({.folder = fixture(name), .overrides = without}), score({fixture(name)}))
        << name;
  }
  EXPECT_NE(score({.folder = fixture("mistral"), .overrides = R"({"sliding_window": null})"}),
            score({fixture("mistral")}));
}

TEST(Pipeline, ChangesNoBit) {
  for (const char* name : {"granite-moe", "gemma3", "gpt2", "qwen3_5", "nemotron3"}) {
    EXPECT_EQ(score({.folder = fixture(name), .stages = 2, .dtype = DType::kBF16}),
              score({.folder = fixture(name), .dtype = DType::kBF16}))
        << name;
  }
}

TEST(QuantizeAtLoad, StaysCloseOnAnyNumberOfRanks) {
  using enum Encoding;
  for (const char* name : {"tiny-llama", "qwen2-moe", "gpt2"}) {
    for (const auto& [encoding, bound] : {std::pair(kInt8, 0.1), {kFp8, 0.2}, {kInt4, 0.6}}) {
      for (const int32_t ranks : {1, 2}) {
        const double error = mean_error(
            score({.folder = fixture(name), .tensor_ranks = ranks, .quantize_to = encoding}),
            logprobs_of(name));
        EXPECT_LT(error, bound) << name;
        EXPECT_GT(error, bound / 50) << name << " was not quantized";
      }
    }
  }
}

TEST(Fp8Cache, UsesTheCheckpointsScales) {
  const CheckpointCopy unscaled("ct-fp8-static");
  unscaled.rename_tensors(".k_scale", ".q_scale");
  unscaled.rename_tensors(".v_scale", ".prob_scale");
  const std::vector<float> scaled =
      score({.folder = fixture("ct-fp8-static"), .fp8_kv_cache = true});
  EXPECT_LT(mean_error(scaled, logprobs_of("ct-fp8-static")), 0.2);
  EXPECT_NE(scaled, score({.folder = unscaled.path(), .fp8_kv_cache = true}));
}

TEST(Restart, AttachesToThePackedWeightsAndReadsNoneAgain) {
  for (const char* name : {"tiny-mixtral", "gpt2", "awq", "tiny-hybrid"}) {
    const CheckpointCopy copy(name);
    LocalVault vault;
    const auto serve = [&] {
      TestRank rank({copy.path()}, 0, vault);
      must(rank.load());
      return rank.score(prompt());
    };
    const auto before = serve();
    std::string file = must(read_file(copy.path() / "model.safetensors"));
    std::fill(file.begin() + std::ssize(file) / 4, file.end(), '\0');
    copy.write("model.safetensors", file);
    EXPECT_EQ(serve(), before) << name;
  }
}

TEST(Checkpoint, MayNameItsBodyAsAnyClassOfTransformersDoes) {
  const CheckpointCopy gpt2("gpt2");
  gpt2.rename_tensors("transformer.", "");
  EXPECT_EQ(score({gpt2.path()}), score({fixture("gpt2")}));

  const CheckpointCopy gemma("v4-gemma3-multimodal");
  gemma.rename_tensors("language_model.model.", "model.language_model.");
  gemma.rename_tensors("vision_tower.", "model.vision_tower.");
  EXPECT_EQ(score({gemma.path()}), score({fixture("v4-gemma3-multimodal")}));
}

TEST(Checkpoint, ThatWouldBeMisreadFailsByNameBeforeAnythingIsPacked) {
  const auto refusal = [](const char* name, const char* overrides) {
    LocalVault vault;
    TestRank rank({.folder = fixture(name), .overrides = overrides}, 0, vault);
    Result<void> result = rank.load();
    EXPECT_EQ(rank.backend().usage().weight_bytes, 0);
    return result;
  };
  EXPECT_TRUE(fails_with(refusal("tiny-llama", R"({"num_hidden_layers": 3})"),
                         "model.layers.2.self_attn.q_proj.weight is missing"));
  EXPECT_TRUE(fails_with(refusal("tiny-llama", R"({"num_hidden_layers": 1})"),
                         "model.layers.1.input_layernorm.weight in"));
  EXPECT_TRUE(fails_with(refusal("tiny-llama", R"({"intermediate_size": 96})"),
                         "[128, 64], but the configuration calls for [96, 64]"));
  EXPECT_TRUE(fails_with(refusal("llama-biased", R"({"mlp_bias": false})"), "down_proj.bias"));
  EXPECT_TRUE(fails_with(refusal("qwen3", R"({"architectures": ["LlamaForCausalLM"]})"), "k_norm"));
  EXPECT_TRUE(fails_with(refusal("qwen3", R"({"tie_word_embeddings": false})"), "lm_head.weight"));
  EXPECT_TRUE(fails_with(refusal("tiny-mixtral", R"({"num_local_experts": 3})"), "gate.weight"));
  EXPECT_TRUE(fails_with(refusal("ct-w8a8", R"({"quantization_config": null})"),
                         "no quantization_config accounts for"));
  EXPECT_TRUE(fails_with(
      refusal("awq", R"({"quantization_config": {"quant_method": "awq", "group_size": 32}})"),
      "fits no group or block"));
  EXPECT_TRUE(fails_with(
      refusal("awq", R"({"quantization_config": {"quant_method": "gptq", "group_size": 64}})"),
      "qweight"));
}

TEST(Checkpoint, WithAnOptionThatRelightLacksIsRefusedFromItsConfigAlone) {
  const auto refuses = [](const char* name, const char* overrides, const char* reason) {
    return fails_with(read_model_config(fixture(name), overrides), reason);
  };
  EXPECT_TRUE(refuses("deepseek-v3", R"({"architectures": ["DeepseekV32ForCausalLM"]})",
                      "DeepseekV32ForCausalLM is not supported: it needs a sparse indexer"));
  EXPECT_TRUE(refuses("deepseek-v3", R"({"index_topk": 2048})", "sparse indexer"));
  EXPECT_TRUE(refuses("deepseek-v3", R"({"scoring_func": "softmax"})", "scoring_func"));
  EXPECT_TRUE(refuses("deepseek-v3", R"({"n_group": 5})", "n_group"));
  EXPECT_TRUE(refuses("deepseek-v3", R"({"num_experts_per_tok": 7})", "num_experts_per_tok"));
  EXPECT_TRUE(refuses("glm4-moe-lite", R"({"mlp_layer_types": ["dense"]})", "mlp_layer_types"));
  EXPECT_TRUE(refuses("gemma4", R"({"num_kv_shared_layers": 3})", "no earlier one like it"));
  EXPECT_TRUE(refuses("gemma4", R"({"use_bidirectional_attention": "all"})", "causal"));
  EXPECT_TRUE(refuses("gemma4-moe", R"({"per_layer_config": {"1": {"sliding_window": 3}}})",
                      "sliding_window"));
  EXPECT_TRUE(refuses("mistral3", R"({"model_type": "llama"})", "around llama"));
  EXPECT_TRUE(refuses("muse-glimmer", R"({"layer_rope_theta": [5, 0]})", "layer_rope_theta"));
}

TEST(Checkpoint, WhoseWrapperDisagreesOnTyingIsTiedIfItHasNoHead) {
  for (const char* name : {"mistral3", "mistral3-ministral3"}) {
    const CheckpointCopy copy(name);
    json::object config = must(read_json_object(copy.path() / "config.json"));
    bool& tied = config.at("text_config").at("tie_word_embeddings").as_bool();
    tied = !tied;
    copy.write("config.json", to_json(config));
    EXPECT_EQ(score({copy.path()}), score({fixture(name)})) << name;
  }
}

TEST(Pipeline, KeepsLayersThatShareACacheOnOneStage) {
  EXPECT_TRUE(fails_with(try_loading({.folder = fixture("gemma4"), .stages = 3}),
                         "the last 4 share a cache. Sizes from 1 to 2 work"));
}

TEST(Checkpoint, OfAHybridMayBeSpelledAsItWasPublished) {
  const CheckpointCopy nemotron("nemotron-h");
  json::object config = must(read_json_object(nemotron.path() / "config.json"));
  config.erase("layers_block_type");
  config.erase("time_step_limit");
  nemotron.write("config.json", R"({"hybrid_override_pattern": "M-M*-", "note": "\" Infinity",
                                    "time_step_limit": [0.0, Infinity],)" +
                                    to_json(config).substr(1));
  EXPECT_EQ(score({nemotron.path()}), score({fixture("nemotron-h")}));

  for (const auto& [name, overrides] :
       {std::pair("granite4", R"({"layer_types": ["mamba", "attention", "mamba"]})"),
        {"qwen3-next", R"({"layer_types": null, "full_attention_interval": 3})"},
        {"lfm2", R"({"layer_types": null, "full_attn_idxs": [2], "block_ff_dim": 80,
                     "intermediate_size": 1, "tie_embedding": true, "tie_word_embeddings": null})"}}) {
    EXPECT_EQ(score({.folder = fixture(name), .overrides = overrides}), score({fixture(name)}))
        << name;
  }
}

TEST(Checkpoint, OfAHybridThatWouldBeMisreadIsRefusedFromItsConfigAlone) {
  const auto refuses = [](const char* name, const char* overrides, const char* reason) {
    return fails_with(read_model_config(fixture(name), overrides), reason);
  };
  EXPECT_TRUE(refuses("qwen3_5", R"({"linear_num_key_heads": 3})", "must divide the 4 heads"));
  EXPECT_TRUE(refuses("qwen3_5", R"({"linear_key_head_dim": 512})", "from 2 to 256"));
  EXPECT_TRUE(refuses("qwen3_5", R"({"output_gate_type": "sigmoid"})", "output_gate_type"));
  EXPECT_TRUE(refuses("qwen3_5", R"({"layer_types": ["conv", "conv", "conv"]})", "support conv"));
  EXPECT_TRUE(refuses("nemotron-h", R"({"time_step_limit": [2, 1]})", "time_step_limit"));
  EXPECT_TRUE(refuses("nemotron-h", R"({"mamba_hidden_act": "relu"})", "mamba_hidden_act"));
  EXPECT_TRUE(refuses("nemotron-h",
                      R"({"layers_block_type": null, "hybrid_override_pattern": "MX"})",
                      "its letters"));
  EXPECT_TRUE(refuses("granite4", R"({"mamba_n_heads": 5})", "width of 64"));
  EXPECT_TRUE(refuses("lfm2", R"({"conv_L_cache": 1})", "conv_L_cache"));
  EXPECT_TRUE(fails_with(try_loading({.folder = fixture("granite4"), .tensor_ranks = 8}),
                         "4 Mamba2 heads"));
}

TEST(Tying, NeverReplacesAStoredHeadThatDiffers) {
  for (const auto& [tensor_ranks, stages] : {std::pair(1, 1), {2, 2}}) {
    Deployment deployment{fixture("tiny-llama"), tensor_ranks, stages};
    const std::vector<float> untied = score(deployment);
    deployment.overrides = R"({"tie_word_embeddings": true})";
    EXPECT_EQ(score(deployment), untied);
  }
}

TEST(Tying, StandsInForEitherMatrix) {
  const CheckpointCopy copy("qwen3");
  copy.rename_tensors("model.embed_tokens", "lm_head");
  EXPECT_EQ(score({.folder = copy.path(), .stages = 2}), score({fixture("qwen3")}));
}

TEST(Tying, KeepsOneOfTwoEqualMatricesAndARestartComparesNothing) {
  const CheckpointCopy copy("tiny-llama");
  auto [header, data] = split_safetensors(must(read_file(copy.path() / "model.safetensors")));
  const json::value tensors = must(parse_json(header));
  const auto head = numbers<size_t>(tensors.at("lm_head.weight").at("data_offsets"));
  const auto tokens = numbers<size_t>(tensors.at("model.embed_tokens.weight").at("data_offsets"));
  const size_t size = head[1] - head[0];
  copy.write("model.safetensors",
             safetensors_file(header, data.replace(head[0], size, data.substr(tokens[0], size))));
  const auto serve = [&](Vault& vault, const char* overrides) {
    TestRank rank({.folder = copy.path(), .overrides = overrides}, 0, vault);
    must(rank.load());
    return std::pair(rank.score(prompt()), rank.backend().usage().weight_bytes);
  };
  LocalVault untied_vault;
  LocalVault vault;
  const auto untied = serve(untied_vault, "");
  const auto tied = serve(vault, R"({"tie_word_embeddings": true})");
  EXPECT_EQ(tied.first, untied.first);
  EXPECT_LT(tied.second, untied.second);
  copy.write("model.safetensors",
             safetensors_file(header, data.replace(head[0], size, size, '\0')));
  EXPECT_EQ(serve(vault, R"({"tie_word_embeddings": true})"), tied);
}

TEST(Checkpoint, CannotOutrunItsLearnedPositions) {
  EXPECT_TRUE(fails_with(try_loading({.folder = fixture("gpt2"), .max_model_len = 144}),
                         "only 128 positions"));
}

constexpr std::array kAdapters = {
    "tiny-lora-a",     "tiny-lora-b",      "phi3-lora",          "gpt2-lora",
    "lora-tables",     "lora-tied-tables", "lora-tied-together", "lora-saved-modules",
    "lora-saved-gpt2", "lora-saved-tied",  "lora-tokens",        "lora-tokens-by-module",
    "tokens-alone",    "qwen3_5-lora",     "qwen3-next-lora",    "nemotron-h-lora",
    "lfm2-lora"};

TEST(Lora, MatchesPeftInEveryLayout) {
  for (const char* name : kAdapters) {
    const std::filesystem::path base = fixture(expected_of(name).at("base").as_string());
    for (const auto& [tensor_ranks, stages] : {std::pair(1, 1), {4, 2}}) {
      const std::vector<float> logprobs =
          on_every_rank({base, tensor_ranks, stages}, [&](TestRank& rank) {
            must(rank.model().load_adapter(7, fixture(name), TestRank::kMaxLoraRank));
            return rank.score(prompt(), {7})[0];
          });
      EXPECT_LT(mean_error(logprobs, logprobs_of(name)), kFloat32Error) << name << " " << stages;
    }
  }
}

TEST(Lora, AdaptersInOneBatchLeaveEachOtherAlone) {
  for (const Encoding encoding : {Encoding::kFloat, Encoding::kInt8}) {
    LocalVault vault;
    TestRank rank({.folder = fixture("tiny-llama"), .dtype = DType::kBF16, .quantize_to = encoding},
                  0, vault);
    must(rank.load());
    const std::vector<float> base = rank.score(prompt())[0];
    must(rank.model().load_adapter(1, fixture("tiny-lora-a"), TestRank::kMaxLoraRank));
    must(rank.model().load_adapter(2, fixture("tiny-lora-b"), TestRank::kMaxLoraRank));
    const std::vector<float> a = rank.score(prompt(), {1})[0];
    const std::vector<float> b = rank.score(prompt(), {2})[0];
    EXPECT_LT(mean_error(a, logprobs_of("tiny-lora-a")), kQuantizedError);
    EXPECT_EQ(rank.score(prompt(), {2, 0, 1, 2}), (std::vector{b, base, a, b}));
  }
}

TEST(Lora, AnAdapterThatDoesNotFitIsRefusedAndChangesNothing) {
  LocalVault vault;
  TestRank rank({fixture("tiny-llama")}, 0, vault);
  must(rank.load());
  const auto before = rank.score(prompt());
  const int64_t bytes = rank.backend().usage().weight_bytes;
  const auto load_renamed = [&](std::string_view from, std::string_view to) {
    const CheckpointCopy copy("tiny-lora-a");
    copy.rename_tensors(from, to, "adapter_model.safetensors");
    return rank.model().load_adapter(1, copy.path(), TestRank::kMaxLoraRank);
  };
  EXPECT_TRUE(fails_with(load_renamed("layers.1.", "layers.2."), "layers.2."));
  EXPECT_TRUE(fails_with(load_renamed("model.layers.1.mlp.up_proj", "lm_head"), "lm_head.lora_B"));
  EXPECT_TRUE(fails_with(load_renamed("v_proj.lora_B", "v_proj.other"), "lacks the other matrix"));
  EXPECT_TRUE(fails_with(rank.model().load_adapter(1, fixture("lora-tables"), 8), "has the shape"));
  EXPECT_TRUE(
      fails_with(rank.model().load_adapter(1, fixture("tiny-lora-b"), 4), "--max-lora-rank"));
  EXPECT_EQ(rank.backend().usage().weight_bytes, bytes);
  EXPECT_EQ(rank.score(prompt()), before);
}

TEST(Lora, AdaptersOfEveryKindShareABatchAndAttachAgainWithoutTheirFiles) {
  std::map<std::string, std::vector<const char*>> by_base;
  for (const char* name : kAdapters)
    by_base[expected_of(name).at("base").as_string().c_str()].push_back(name);
  for (const auto& [base, names] : by_base) {
    LocalVault vault;
    std::deque<CheckpointCopy> copies;
    for (const char* name : names) copies.emplace_back(name);
    std::vector<std::vector<float>> alone;
    for (const bool is_first : {true, false}) {
      TestRank rank({fixture(base)}, 0, vault);
      must(rank.load());
      const auto count = static_cast<int32_t>(names.size());
      if (is_first) alone.push_back(rank.score(prompt())[0]);
      for (int32_t id = 1; id <= count; ++id) {
        must(rank.model().load_adapter(id, copies[id - 1].path(), TestRank::kMaxLoraRank));
        if (is_first) alone.push_back(rank.score(prompt(), {id})[0]);
      }
      for (int32_t id = 1; id <= count; ++id) {
        const int32_t next = id % count + 1;
        EXPECT_EQ(rank.score(prompt(), {id, 0, next, id}),
                  (std::vector{alone[id], alone[0], alone[next], alone[id]}))
            << names[id - 1];
      }
      // Vectors are read by every worker.
      for (const CheckpointCopy& copy : copies) {
        if (!is_first) break;
        std::string file = must(read_file(copy.path() / "adapter_model.safetensors"));
        const auto tensors = must(checkpoint::parse_safetensors(std::as_bytes(std::span(file))));
        for (const auto& [name, tensor] : tensors) {
          if (tensor.shape.size() < 2) continue;
          std::fill_n(const_cast<std::byte*>(tensor.bytes.data()), tensor.bytes.size(),
                      std::byte{0});
        }
        copy.write("adapter_model.safetensors", file);
      }
    }
  }
}

TEST(Lora, ASavedTableTakesMemoryOnlyForItsChangedRowsAndAnUnloadedAdapterNone) {
  LocalVault vault;
  TestRank rank({fixture("qwen3")}, 0, vault);
  must(rank.load());
  const auto bytes = [&] { return rank.backend().usage().weight_bytes; };
  const int64_t model_bytes = bytes();
  must(rank.model().load_adapter(1, fixture("lora-tokens"), TestRank::kMaxLoraRank));
  const int64_t first_bytes = bytes();
  EXPECT_LT(first_bytes - model_bytes, 384 * 32 * sizeof(float));
  const auto before = rank.score(prompt(), {1});
  must(rank.model().load_adapter(2, fixture("lora-saved-tied"), TestRank::kMaxLoraRank));
  EXPECT_GE(must(vault.find("adapter.2.weights")), 0);
  must(rank.model().keep_adapters(std::array{1}));
  EXPECT_EQ(bytes(), first_bytes);
  EXPECT_EQ(must(vault.find("adapter.2.weights")), -1);
  EXPECT_EQ(rank.score(prompt(), {1}), before);
}

TEST(Shares, OfAnyWidthTileItAndNoneIsEmpty) {
  for (int32_t ranks = 1; ranks <= 16; ++ranks) {
    for (int64_t width = ranks; width < 3000; ++width) {
      int64_t end = 0;
      for (int32_t rank = 0; rank < ranks; ++rank) {
        const Range share = share_of_width(width, {rank, ranks});
        ASSERT_TRUE(share.begin == end && share.size() > 0) << width << " by " << ranks;
        end = share.end;
      }
      ASSERT_EQ(end, width);
    }
  }
}

TEST(Shares, KeepGroupsWholeWhereThatIsNearlyEven) {
  EXPECT_EQ(share_of_width(11008, {0, 4}).size(), 22 * 128);
  EXPECT_EQ(share_of_width(11008, {3, 4}).size(), 21 * 128);
  EXPECT_EQ(share_of_width(768, {3, 4}).size(), 192);
}

}  // namespace
}  // namespace relight::models
