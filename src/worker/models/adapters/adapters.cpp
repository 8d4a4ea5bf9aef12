#include "worker/models/adapters/adapters.h"

#include <algorithm>

#include "common/checkpoint/matrices/dequantize.h"
#include "worker/models/adapters/parts.h"

namespace relight::models {
namespace {

constexpr const char* kAdapterPrefix = "adapter.";

std::string prefix_in_vault(int32_t id) { return fmt::format("{}{}.", kAdapterPrefix, id); }

}  // namespace

Result<void> Adapters::take_fingerprints(checkpoint::TensorStore* model, LoadRecord& record,
                                         const checkpoint::QuantizationConfig& quantization) {
  for (const std::string& name : {targets_.tokens, targets_.head}) {
    const auto found = targets_.matrices.find(name);
    if (found == targets_.matrices.end() || found->second.placements.empty()) continue;
    const checkpoint::StoredMatrix& stored = found->second.stored;
    const auto open = [&]() -> Result<checkpoint::Source> {
      const checkpoint::Window& window = found->second.placements[0].window;
      return checkpoint::dequantized(
          TRY(checkpoint::open_matrix(*model, quantization, stored, window, float_type_)),
          float_type_);
    };
    const std::string kept_as = "fingerprints." + stored.module;
    const checkpoint::Source table = TRY(record.source(kept_as, open));
    fingerprints_[name] = TRY(TableFingerprints::of(*table, vault_, kept_as));
  }
  return {};
}

Result<void> Adapters::load(int32_t id, const Folder& folder, int32_t max_rank) {
  const std::string prefix = prefix_in_vault(id);
  const auto changed_rows = [&](const std::string& table, const MatrixSource& saved) {
    return fingerprints_.at(table).compare(saved, vault_, prefix + table);
  };
  checkpoint::Adapter adapter = TRY(checkpoint::read_adapter(folder, max_rank));
  const Result<backend::AdapterParts> parts =
      cut_adapter(adapter, targets_, float_type_, changed_rows);
  Result<void> stored = parts ? storage_.load(id, prefix + "weights", *parts) : parts.error();
  if (stored) {
    loaded_.insert(id);
  } else {
    TRY(vault_.discard(prefix, {}));
  }
  return stored;
}

Result<void> Adapters::keep_only(std::span<const int32_t> ids) {
  std::erase_if(loaded_, [&](int32_t id) {
    if (std::ranges::count(ids, id) > 0) return false;
    storage_.unload(id);
    return true;
  });
  std::vector<std::string> spared(ids.size());
  std::ranges::transform(ids, spared.begin(), prefix_in_vault);
  return vault_.discard(kAdapterPrefix, spared);
}

}  // namespace relight::models
