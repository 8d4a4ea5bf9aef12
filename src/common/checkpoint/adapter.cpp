#include "common/checkpoint/adapter.h"

#include <algorithm>
#include <array>

#include "common/checkpoint/configs/adapter_config.h"

namespace relight::checkpoint {
namespace {

struct TensorRole {
  std::string_view ending;
  std::string ModuleChange::* member;
  bool is_lookup = false;
};

// The first that fits counts.
constexpr auto kTensorRoles = std::to_array<TensorRole>({
    {".lora_A.weight", &ModuleChange::a},
    {".lora_B.weight", &ModuleChange::b},
    {".lora_embedding_A", &ModuleChange::a, true},
    {".lora_embedding_B", &ModuleChange::b, true},
    {".token_adapter.trainable_tokens_delta", &ModuleChange::token_rows},
    {".trainable_tokens_delta", &ModuleChange::token_rows},
    {".token_adapter.base_layer.weight", &ModuleChange::base_weight},
    {".base_layer.weight", &ModuleChange::base_weight},
    {".original_module.weight", &ModuleChange::base_weight},
    {".modules_to_save.weight", &ModuleChange::weight},
    {".weight", &ModuleChange::weight},
    {".bias", &ModuleChange::bias},
});

// Text never passes through these parts of a multimodal model.
bool serves_only_pictures(std::string_view tensor) {
  return std::ranges::any_of(
      std::array{".vision_tower.", ".visual.", ".multi_modal_projector."},
      [&](const char* part) { return tensor.find(part) != std::string_view::npos; });
}

Result<void> add_tensor(Adapter& adapter, const std::string& tensor) {
  constexpr std::string_view kPeftPrefix = "base_model.model.";
  std::string_view module = tensor;
  if (module.starts_with(kPeftPrefix)) module.remove_prefix(kPeftPrefix.size());
  const auto* role = std::ranges::find_if(
      kTensorRoles, [&](const TensorRole& each) { return module.ends_with(each.ending); });
  if (role == kTensorRoles.end() ||
      module.size() - role->ending.size() > ModulePattern::kLongestName) {
    return adapter.tensors.complain(tensor, "is not part of a LoRA update or of a saved module");
  }
  module.remove_suffix(role->ending.size());
  ModuleChange& change = adapter.modules[std::string(module)];
  change.*role->member = tensor;
  if (change.any_tensor.empty()) change.any_tensor = tensor;
  change.is_lookup |= role->is_lookup;
  return {};
}

Result<void> apply_config(AdapterConfig& config, const TensorStore& tensors,
                          std::string_view module, ModuleChange& change) {
  if (change.a.empty() != change.b.empty()) {
    return tensors.complain(change.a + change.b, "lacks the other matrix of its LoRA update");
  }
  if (!change.a.empty()) {
    change.rank = config.rank_of(module);
    change.scale = config.scale_of(module, change.rank);
  }
  if (!change.token_rows.empty()) change.tokens = config.tokens_of(module);
  // PEFT loads any other weight into the model's own parameter.
  if (change.base_weight.empty() && !config.copies(module)) change.base_weight = change.weight;
  return config.status();
}

}  // namespace

Result<Adapter> read_adapter(const Folder& folder, int32_t max_rank) {
  constexpr std::string_view kConfigFile = "adapter_config.json";
  const json::object object = TRY(folder.read_json(kConfigFile));
  AdapterConfig config(object, folder.path_of(kConfigFile), max_rank);
  const bool keeps_ties = config.keeps_ties();
  TRY(config.status());

  Adapter adapter{.keeps_ties = keeps_ties};
  adapter.tensors = TRY(TensorStore::open_file(folder, kAdapterWeightsFile));
  for (const std::string& tensor : adapter.tensors.names()) {
    if (!serves_only_pictures(tensor)) TRY(add_tensor(adapter, tensor));
  }
  if (adapter.modules.empty()) {
    return configuration_error("The adapter in {} changes nothing that text passes through.",
                               folder.path().string());
  }
  for (auto& [module, change] : adapter.modules) {
    TRY(apply_config(config, adapter.tensors, module, change));
  }
  return adapter;
}

}  // namespace relight::checkpoint
