#include "worker/models/adapters.h"

#include <string_view>

#include "common/checkpoint/adapter_config.h"
#include "common/checkpoint/float_matrix.h"
#include "common/checkpoint/tensor_store.h"

namespace relight::models {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";
constexpr std::string_view kSuffixOfA = ".lora_A.weight";
constexpr std::string_view kSuffixOfB = ".lora_B.weight";

struct ModuleUpdate {
  std::string name;
  const AdapterTargets::Module* module = nullptr;
  StoredTensor a;
  StoredTensor b;
  float scale = 1;
};

const AdapterTargets::Module* find_module(const AdapterTargets& targets, std::string_view name) {
  for (const std::string& root : targets.possible_roots) {
    if (!name.starts_with(root)) continue;
    const auto found = targets.modules.find(targets.root + std::string(name.substr(root.size())));
    if (found != targets.modules.end()) return &found->second;
  }
  return nullptr;
}

Result<std::vector<ModuleUpdate>> match_updates(checkpoint::TensorStore& store,
                                                const checkpoint::AdapterConfig& config,
                                                const AdapterTargets& targets) {
  std::vector<ModuleUpdate> updates;
  for (const std::string& tensor : store.names()) {
    // Text never passes through a multimodal model's vision tower.
    if (tensor.find(".vision_tower.") != std::string::npos) continue;
    const bool is_a = tensor.ends_with(kSuffixOfA);
    const std::string stem = is_a || tensor.ends_with(kSuffixOfB)
                                 ? tensor.substr(0, tensor.size() - kSuffixOfA.size())
                                 : std::string();
    const std::string name = stem.substr(stem.starts_with(kPeftPrefix) ? kPeftPrefix.size() : 0);
    const AdapterTargets::Module* module = find_module(targets, name);
    if (module == nullptr) {
      return store.complain(tensor,
                            "is not a LoRA matrix for a projection in this model's attention or "
                            "dense MLPs, which are what Relight adapts");
    }
    const int32_t rank = config.rank_of(name);
    ModuleUpdate update{.name = name, .module = module, .scale = config.scale_of(name)};
    update.a = TRY(store.take_floats(stem + std::string(kSuffixOfA), {rank, module->inputs}));
    update.b = TRY(store.take_floats(stem + std::string(kSuffixOfB), {module->outputs, rank}));
    if (is_a) updates.push_back(std::move(update));
  }
  return updates;
}

}  // namespace

void AdapterTargets::add(std::span<const Projection> parts, backend::Weight* weight) {
  int64_t first_row = 0;
  for (const Projection& part : parts) {
    Module& module = modules[part.stored.module];
    module.outputs = part.stored.rows;
    module.inputs = part.stored.columns;
    if (weight != nullptr) module.placements.push_back({weight, first_row, part.window});
    first_row += part.window.rows.size();
  }
}

Result<void> load_lora_adapter(int32_t id, const Folder& folder, int32_t max_rank,
                               const AdapterTargets& targets, DType float_type,
                               backend::WeightStorage& weights) {
  const checkpoint::AdapterConfig config = TRY(checkpoint::read_adapter_config(folder, max_rank));
  checkpoint::TensorStore store =
      TRY(checkpoint::TensorStore::open_file(folder, checkpoint::kAdapterWeightsFile));
  const std::vector<ModuleUpdate> updates = TRY(match_updates(store, config, targets));
  if (updates.empty()) {
    return configuration_error("The adapter in {} has no LoRA matrices.", folder.path().string());
  }
  for (const ModuleUpdate& update : updates) {
    const Range rank{0, update.a.shape[0]};
    for (const auto& [weight, first_row, window] : update.module->placements) {
      const checkpoint::Source a =
          checkpoint::float_matrix(update.a, false, {rank, window.columns}, float_type);
      const checkpoint::Source b =
          checkpoint::float_matrix(update.b, false, {window.rows, rank}, float_type);
      TRY(weights.load_lora(fmt::format("adapter {} {} from row {}", id, update.name, first_row),
                            *weight,
                            {.adapter = id,
                             .first_row = first_row,
                             .a = a.get(),
                             .b = b.get(),
                             .scale = update.scale}));
    }
  }
  return {};
}

}  // namespace relight::models
