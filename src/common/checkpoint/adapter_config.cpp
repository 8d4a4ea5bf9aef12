#include "common/checkpoint/adapter_config.h"

#include <algorithm>
#include <cmath>

#include "common/checkpoint/fields.h"
#include "common/checkpoint/tensor_store.h"

namespace relight::checkpoint {
namespace {

double setting_for(std::string_view module, const AdapterConfig::Exceptions& exceptions,
                   double usual) {
  for (const auto& [pattern, value] : exceptions) {
    if (module == pattern || module.ends_with("." + pattern)) return value;
  }
  return usual;
}

AdapterConfig::Exceptions read_exceptions(const Fields& fields) {
  AdapterConfig::Exceptions exceptions;
  for (const std::string& pattern : fields.keys()) {
    if (pattern.find_first_of("^$*+?|\\([{") != std::string::npos) {
      fields.reject(pattern, "Relight matches module names here, and not regular expressions");
    }
    exceptions.emplace_back(pattern, fields.positive(pattern));
  }
  return exceptions;
}

void reject_all_but_plain_lora(const Fields& fields) {
  if (fields.text("peft_type", "LORA") != "LORA") {
    fields.reject("peft_type", "Relight supports only LORA");
  }
  if (fields.text("bias", "none") != "none") fields.reject("bias", "Relight supports only none");
  for (const std::string_view key :
       {"use_dora", "lora_bias", "modules_to_save", "layer_replication", "target_parameters",
        "trainable_token_indices", "alora_invocation_tokens", "use_qalora", "use_bdlora",
        "arrow_config"}) {
    fields.reject_if_set(key);
  }
}

// These subtract the adapter's first value from the base weights, which it is then useless without.
bool changes_base_weights(const json::object& object) {
  const json::value* value = object.if_contains("init_lora_weights");
  if (value == nullptr || !value->is_string()) return false;
  const std::string_view method = value->get_string();
  return method.starts_with("pissa") || method == "olora" || method == "corda" ||
         method == "loftq" || method == "lora_ga";
}

}  // namespace

int32_t AdapterConfig::rank_of(std::string_view module) const {
  return static_cast<int32_t>(setting_for(module, ranks, rank));
}

float AdapterConfig::scale_of(std::string_view module) const {
  const double module_rank = rank_of(module);
  return static_cast<float>(setting_for(module, alphas, alpha) /
                            (rank_stabilized ? std::sqrt(module_rank) : module_rank));
}

Result<AdapterConfig> read_adapter_config(const Folder& folder, int32_t max_rank) {
  constexpr std::string_view kFile = "adapter_config.json";
  const json::object object = TRY(folder.read_json(kFile));
  const Fields fields(object, folder.path_of(kFile));
  reject_all_but_plain_lora(fields);
  if (changes_base_weights(object)) {
    fields.reject("init_lora_weights",
                  "that changes the base model; have PEFT convert the adapter to plain LoRA");
  }

  const Fields ranks = fields.object("rank_pattern");
  AdapterConfig config{.base_model = fields.text("base_model_name_or_path", ""),
                       .rank = fields.size("r"),
                       .alpha = fields.number("lora_alpha"),
                       .rank_stabilized = fields.flag("use_rslora"),
                       .ranks = read_exceptions(ranks),
                       .alphas = read_exceptions(fields.object("alpha_pattern"))};
  const std::string too_high = fmt::format("--max-lora-rank is {}; raise it", max_rank);
  if (config.rank > max_rank) fields.reject("r", too_high);
  for (const std::string& pattern : ranks.keys()) {
    if (ranks.size(pattern) > max_rank) ranks.reject(pattern, too_high);
  }
  TRY(fields.status());
  TRY(TensorStore::open_file(folder, kAdapterWeightsFile));
  return config;
}

}  // namespace relight::checkpoint
