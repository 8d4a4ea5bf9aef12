#include "common/checkpoint/configs/adapter_config.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace relight::checkpoint {
namespace {

constexpr int32_t kUsualRankAndAlpha = 8;

// Any other key must be unset, so that what a later PEFT adds is refused until it is understood.
constexpr auto kUnderstoodKeys = std::to_array<std::string_view>({
    // Read here.
    "peft_type",
    "bias",
    "init_lora_weights",
    "r",
    "lora_alpha",
    "use_rslora",
    "rank_pattern",
    "alpha_pattern",
    "modules_to_save",
    "ensure_weight_tying",
    "trainable_token_indices",
    "token_indices",
    // Shown by the tensors.
    "target_modules",
    "exclude_modules",
    "layers_to_transform",
    "layers_pattern",
    "fan_in_fan_out",
    // Labels.
    "task_type",
    "auto_mapping",
    "peft_version",
    "base_model_name_or_path",
    "revision",
    // For training alone.
    "inference_mode",
    "lora_dropout",
    "runtime_config",
    "merge_weights",
    "init_weights",
    // Of no effect without an initialisation or another key that is checked.
    "eva_config",
    "loftq_config",
    "corda_config",
    "astra_config",
    "lora_ga_config",
    "megatron_core",
    "qalora_group_size",
});

// The others subtract the adapter's first value from the base weights, or quantize them.
bool leaves_base_weights(const json::value* initialisation) {
  constexpr auto kHarmless =
      std::to_array<std::string_view>({"gaussian", "eva", "orthogonal", "mica", "nora"});
  if (initialisation == nullptr || initialisation->is_null() || initialisation->is_bool()) {
    return true;
  }
  return initialisation->is_string() &&
         std::ranges::count(kHarmless, std::string_view(initialisation->get_string())) > 0;
}

void reject_all_but_plain_lora(const json::object& object, const Fields& fields) {
  const std::string type = fields.text("peft_type", "LORA");
  if (type != "LORA" && type != "TRAINABLE_TOKENS") {
    fields.reject("peft_type", "Relight supports only LORA and TRAINABLE_TOKENS");
  }
  if (fields.text("bias", "none") != "none") fields.reject("bias", "Relight supports only none");
  if (!leaves_base_weights(object.if_contains("init_lora_weights"))) {
    fields.reject("init_lora_weights",
                  "that is not known to leave the base model as it is; have PEFT convert the "
                  "adapter to plain LoRA");
  }
  for (const std::string& key : fields.keys()) {
    if (std::ranges::count(kUnderstoodKeys, key) == 0) fields.reject_if_set(key);
  }
}

}  // namespace

AdapterConfig::AdapterConfig(const json::object& object, std::string file, int32_t max_rank)
    : object_(object), fields_(object, std::move(file)), max_rank_(max_rank) {
  reject_all_but_plain_lora(object, fields_);
  rank_patterns_ = read_patterns("rank_pattern");
  alpha_patterns_ = read_patterns("alpha_pattern");
  copied_ = fields_.texts("modules_to_save");
}

AdapterConfig::Patterns AdapterConfig::read_patterns(std::string_view key) {
  Patterns patterns;
  for (std::string& text : fields_.object(key).keys()) {
    Result<ModulePattern> pattern = ModulePattern::parse(text, steps_left_);
    if (!pattern) {
      fields_.reject(key, fmt::format("{:.80} cannot be used as a regular expression: {}", text,
                                      pattern.error().message));
      return {};
    }
    patterns.emplace_back(std::move(text), *std::move(pattern));
  }
  return patterns;
}

std::pair<Fields, std::string_view> AdapterConfig::find_setting(std::string_view module,
                                                                std::string_view usual,
                                                                std::string_view exceptions,
                                                                const Patterns& patterns) {
  for (const auto& [text, pattern] : patterns) {
    const bool matches = pattern.matches(module, steps_left_);
    if (steps_left_ < 0) {
      fields_.reject(exceptions, "its regular expressions take too long to match");
      break;
    }
    if (matches) return {fields_.object(exceptions), text};
  }
  return {fields_, usual};
}

int32_t AdapterConfig::rank_of(std::string_view module) {
  const auto [fields, key] = find_setting(module, "r", "rank_pattern", rank_patterns_);
  const int32_t rank = fields.size(key, kUsualRankAndAlpha);
  if (rank > max_rank_)
    fields.reject(key, fmt::format("--max-lora-rank is {}; raise it", max_rank_));
  return rank;
}

float AdapterConfig::scale_of(std::string_view module, int32_t rank) {
  const auto [fields, key] = find_setting(module, "lora_alpha", "alpha_pattern", alpha_patterns_);
  return static_cast<float>(fields.number(key, kUsualRankAndAlpha) /
                            (fields_.flag("use_rslora") ? std::sqrt(rank) : rank));
}

std::vector<int32_t> AdapterConfig::tokens_of(std::string_view module) const {
  constexpr std::string_view kKey = "trainable_token_indices";
  const json::value* value = object_.if_contains(kKey);
  if (value == nullptr || !value->is_object()) {
    return fields_.indices(fields_.has(kKey) ? kKey : "token_indices");
  }
  const Fields by_module = fields_.object(kKey);
  for (const std::string& ending : by_module.keys()) {
    if (module.ends_with(ending)) return by_module.indices(ending);
  }
  return {};
}

bool AdapterConfig::copies(std::string_view module) const {
  return std::ranges::any_of(copied_,
                             [&](const std::string& ending) { return module.ends_with(ending); });
}

}  // namespace relight::checkpoint
