#include "common/checkpoint/model_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/numeric.h"
#include "common/checkpoint/families.h"
#include "common/checkpoint/fields.h"
#include "common/checkpoint/sentence_transformers.h"

namespace relight::checkpoint {
namespace {

// A multimodal checkpoint keeps its language model's settings one level down.
void hoist_text_config(json::object& settings) {
  const json::value* inner = settings.if_contains("text_config");
  if (inner == nullptr || !inner->is_object()) return;
  json::object text = inner->get_object();
  for (const std::string_view outer : {"architectures", "dtype", "torch_dtype"}) {
    if (settings.contains(outer)) text.erase(outer);
  }
  settings.erase("text_config");
  merge_over(settings, text);
}

void apply_overrides(json::object& settings, json::object overrides) {
  hoist_text_config(overrides);
  // The spellings of transformers 5 take precedence, and must not hide an override in the old one.
  if (overrides.contains("torch_dtype")) settings.erase("dtype");
  if (json::value* rope = settings.if_contains("rope_parameters");
      rope != nullptr && rope->is_object() && overrides.contains("rope_theta")) {
    rope->get_object().erase("rope_theta");
  }
  if (overrides.contains("rope_parameters")) settings.erase("rope_scaling");
  merge_over(settings, overrides);
}

DType read_dtype(const Fields& fields) {
  const std::string name = fields.text("dtype", fields.text("torch_dtype", "float32"));
  return name == "bfloat16" ? DType::kBF16 : name == "float16" ? DType::kF16 : DType::kF32;
}

Result<QuantizationConfig> read_quantization(const Folder& folder, const Fields& fields) {
  for (const std::string_view key : {"quantization_config", "compression_config"}) {
    if (fields.is_set(key)) return read_quantization_config(fields.object(key));
  }
  for (const std::string_view name :
       {"quantize_config.json", "quant_config.json", "hf_quant_config.json"}) {
    const json::object object = TRY(folder.read_optional_json(name));
    if (object.empty()) continue;
    const Fields file(object, folder.path_of(name));
    QuantizationConfig config = read_quantization_config(file);
    TRY(file.status());
    return config;
  }
  return QuantizationConfig();
}

void derive_lengths(const Fields& fields, ModelConfig& config) {
  if (config.learned_positions > 0) {
    config.default_max_length = config.max_length = config.learned_positions;
    return;
  }
  double length = fields.size("max_position_embeddings");
  for (const std::string_view key : {"max_seq_len", "max_sequence_length", "max_seq_length"}) {
    length = std::min<double>(length, fields.size(key, Fields::kLargest));
  }
  length = fields.size("model_max_length", static_cast<int32_t>(length));

  // Other types, and Gemma 3, state the extended length already.
  const RopeConfig& rope = config.rope;
  if ((rope.type == RopeType::kLinear || rope.type == RopeType::kDynamic) &&
      config.architecture != Architecture::kGemma3) {
    length *= rope.factor;
  }
  const auto whole = [](double value) {
    return static_cast<int32_t>(std::clamp<double>(value, 1, Fields::kLargest));
  };
  config.default_max_length = config.max_length = whole(length);
  if (rope.type == RopeType::kLongRope) {
    config.default_max_length = std::min(config.max_length, rope.original_positions);
  } else if (rope.type == RopeType::kYarn) {
    // Qwen's instructions add YaRN and leave max_position_embeddings as it was.
    config.max_length = whole(std::max(length, rope.original_positions * rope.factor));
  }
}

bool can_split_tensors(const ModelConfig& config, int32_t ranks) {
  const ExpertsConfig& experts = config.experts;
  const auto too_narrow = [&](int32_t size) { return size != 0 && size < ranks; };
  return config.heads % ranks == 0 &&
         (config.kv_heads % ranks == 0 || ranks % config.kv_heads == 0) &&
         !too_narrow(config.intermediate_size) && !too_narrow(experts.intermediate_size) &&
         !too_narrow(experts.shared_intermediate_size) &&
         ceil_div(config.vocabulary, ranks) * (ranks - 1) < config.vocabulary;
}

}  // namespace

Result<ModelConfig> read_model_config(const Folder& folder, std::string_view overrides) {
  json::object stated = TRY(folder.read_json("config.json"));
  hoist_text_config(stated);
  apply_overrides(stated, TRY(parse_overrides(overrides, "--hf-overrides")));
  const std::string source =
      folder.path_of("config.json") + (overrides.empty() ? "" : " with --hf-overrides");

  const Fields header(stated, source);
  const std::vector<std::string> classes = header.texts("architectures");
  if (classes.empty()) header.reject("architectures", "it must name the model's class");
  TRY(header.status());
  const Family& family = *TRY(find_family(classes[0]));

  json::object settings = TRY(parse_json(family.defaults)).as_object();
  merge_over(settings, stated);
  const Fields fields(settings, source);

  ModelConfig config;
  config.architecture = family.architecture;
  config.architecture_name = classes[0];
  config.can_generate = std::ranges::count(family.generating, classes[0]) > 0;
  config.stored_dtype = read_dtype(fields);
  config.quantization = TRY(read_quantization(folder, fields));
  family.read(fields, config);
  derive_lengths(fields, config);
  config.embedding.matryoshka_dimensions = fields.indices("matryoshka_dimensions");
  config.embedding.matryoshka =
      fields.flag("is_matryoshka") || fields.is_set("matryoshka_dimensions");
  TRY(fields.status());
  TRY(apply_sentence_transformers(folder, config));
  return config;
}

Result<void> check_split(const ModelConfig& config, int32_t tensor_ranks, int32_t stages) {
  if (stages < 1 || stages > config.layers.size()) {
    return configuration_error(
        "--pipeline-parallel-size is {}, but this model has {} layers. Sizes from 1 to {} work.",
        stages, config.layers.size(), config.layers.size());
  }
  if (tensor_ranks >= 1 && can_split_tensors(config, tensor_ranks)) return {};
  std::vector<int32_t> sizes;
  for (int32_t ranks = 1; ranks <= config.heads; ++ranks) {
    if (can_split_tensors(config, ranks)) sizes.push_back(ranks);
  }
  return configuration_error(
      "--tensor-parallel-size is {}, which cannot split this model's {} attention heads and {} KV "
      "heads. The sizes that work are {}.",
      tensor_ranks, config.heads, config.kv_heads, fmt::join(sizes, ", "));
}

}  // namespace relight::checkpoint
