#include "common/checkpoint/configs/model_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/numeric.h"
#include "common/checkpoint/mistral_files.h"

namespace relight::checkpoint {
namespace {

json::object* object_at(json::object& outer, std::string_view key) {
  json::value* value = outer.if_contains(key);
  return value != nullptr ? value->if_object() : nullptr;
}

// A multimodal checkpoint keeps its language model's settings one level down.
void hoist_text_config(json::object& settings) {
  const json::object* inner = object_at(settings, "text_config");
  if (inner == nullptr) return;
  json::object text = *inner;
  const Fields outer(settings, "");
  // Either level may tie the head, since one that is stored is used anyway.
  for (const std::string_view key :
       {"architectures", "dtype", "torch_dtype", "quantization_config", "tie_word_embeddings"}) {
    if (outer.is_set(key)) text.erase(key);
  }
  settings.erase("text_config");
  merge_over(settings, text);
}

// An override of how RoPE is scaled leaves what it does not mention of the RoPE that is scaled.
void inherit_rope(const json::object& stated, json::object& changed) {
  const bool has_own_type = changed.contains("rope_type") || changed.contains("type");
  for (const auto& [key, value] : stated) {
    if (key == "rope_theta" || key == "partial_rotary_factor") changed.emplace(key, value);
    if (!value.is_object() || has_own_type) continue;
    // The parameters of one type of layer.
    if (json::object* inner = object_at(changed, key)) inherit_rope(value.get_object(), *inner);
    changed.emplace(key, value);
  }
}

// The spellings of transformers 5 take precedence, and must not hide an override in the old one.
void unhide_rope_overrides(json::object& stated, const json::object& overrides) {
  json::object* full = object_at(stated, "full_attention");
  for (const std::string_view key : {"rope_theta", "partial_rotary_factor"}) {
    if (overrides.contains(key)) (full != nullptr ? *full : stated).erase(key);
  }
  json::object* sliding = object_at(stated, "sliding_attention");
  if (sliding != nullptr && overrides.contains("rope_local_base_freq")) {
    sliding->erase("rope_theta");
  }
}

void apply_overrides(json::object& settings, json::object overrides) {
  hoist_text_config(overrides);
  if (overrides.contains("torch_dtype")) settings.erase("dtype");
  constexpr std::string_view kRopeKeys[] = {"rope_scaling", "rope_parameters"};
  for (const std::string_view stated_key : kRopeKeys) {
    json::object* stated = object_at(settings, stated_key);
    if (stated == nullptr) continue;
    unhide_rope_overrides(*stated, overrides);
    for (const std::string_view key : kRopeKeys) {
      if (json::object* changed = object_at(overrides, key)) inherit_rope(*stated, *changed);
    }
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

bool can_split_tensors(const ModelConfig& config, int32_t ranks) {
  const auto divides = [&](const Splits::Heads& heads) {
    return heads.count % ranks == 0 || (heads.may_repeat && ranks % heads.count == 0);
  };
  return std::ranges::all_of(config.splits.heads, divides) && ranks <= config.splits.narrowest &&
         ceil_div(config.vocabulary, ranks) * (ranks - 1) < config.vocabulary;
}

}  // namespace

Result<ModelConfig> read_stated_config(const Folder& folder, std::string_view overrides) {
  ModelConfig config;
  const bool is_mistrals = !folder.contains("config.json") && folder.contains(kMistralConfigFile);
  config.settings =
      TRY(is_mistrals ? read_mistral_config(folder) : folder.read_json("config.json"));
  hoist_text_config(config.settings);
  apply_overrides(config.settings, TRY(parse_overrides(overrides, "--hf-overrides")));
  config.source = folder.path_of(is_mistrals ? kMistralConfigFile : "config.json") +
                  (overrides.empty() ? "" : " with --hf-overrides");

  const Fields fields = config.fields();
  const std::vector<std::string> classes = fields.texts("architectures");
  if (classes.empty()) fields.reject("architectures", "it must name the model's class");
  const std::string weights = fields.text("transformers_weights", "model.safetensors");
  if (weights != "model.safetensors" && weights != "model.safetensors.index.json") {
    fields.reject("transformers_weights", "Relight reads the weights only from their usual files");
  }
  TRY(fields.status());
  config.architecture_name = classes[0];
  config.model_type = fields.text("model_type", "");
  config.stored_dtype = read_dtype(fields);
  config.quantization = TRY(read_quantization(folder, fields));
  config.pooler = read_pooler_config(fields, classes[0].ends_with("Classification"));
  TRY(fields.status());
  return config;
}

void derive_lengths(const Fields& fields, const RopeConfig& rope, bool states_extended_context,
                    ModelConfig& config) {
  if (config.learned_positions > 0) {
    config.default_max_length = config.max_length = config.learned_positions;
    return;
  }
  double length = fields.size("max_position_embeddings");
  for (const std::string_view key : {"max_seq_len", "max_sequence_length", "max_seq_length"}) {
    length = std::min<double>(length, fields.size(key, Fields::kLargest));
  }
  length = fields.size("model_max_length", static_cast<int32_t>(length));

  // The other types state the extended length already.
  if ((rope.type == RopeType::kLinear || rope.type == RopeType::kDynamic) &&
      !states_extended_context) {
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

Result<void> check_split(const ModelConfig& config, int32_t tensor_ranks, int32_t stages) {
  const int32_t together = config.splits.last_layers;
  const int32_t most_stages = config.layers - together + 1;
  if (stages < 1 || stages > most_stages) {
    return configuration_error(
        "--pipeline-parallel-size is {}, but this model has {} layers{}. Sizes from 1 to {} work.",
        stages, config.layers,
        together > 1 ? fmt::format(", and the last {} share a cache", together) : "", most_stages);
  }
  if (tensor_ranks >= 1 && can_split_tensors(config, tensor_ranks)) return {};
  std::vector<std::string> parts;
  int32_t most = 1;
  for (const Splits::Heads& heads : config.splits.heads) {
    parts.push_back(fmt::format("{} {}", heads.count, heads.name));
    most = std::max(most, heads.count);
  }
  std::vector<int32_t> sizes;
  for (int32_t ranks = 1; ranks <= most; ++ranks) {
    if (can_split_tensors(config, ranks)) sizes.push_back(ranks);
  }
  return configuration_error(
      "--tensor-parallel-size is {}, which cannot split this model's {}. The sizes that work are "
      "{}.",
      tensor_ranks, fmt::join(parts, " and "), fmt::join(sizes, ", "));
}

}  // namespace relight::checkpoint
