#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/memory/vault.h"
#include "worker/backend/adapter_storage.h"
#include "worker/backend/cpu/context.h"
#include "worker/backend/cpu/storage/packed_matrix.h"
#include "worker/backend/cpu/storage/weights.h"

namespace relight::backend::cpu {

// What one adapter does to one use of a weight.
struct WeightChanges {
  struct Update {
    int64_t first_row = 0;
    PackedMatrix a;
    PackedMatrix b;  // With the scale.
  };

  std::vector<int32_t> replaced_rows;
  std::optional<PackedMatrix> replacement;
  std::deque<Update> updates;
};

class AdapterStore final : public AdapterStorage {
 public:
  AdapterStore(Context& context, Vault& vault) : context_(context), vault_(vault) {}

  Result<void> load(int32_t id, const std::string& name, const AdapterParts& parts) override;
  void unload(int32_t id) override;

  bool is_empty() const { return adapters_.empty(); }
  // What the adapter of the batch's `row` does. Null if nothing.
  const WeightChanges* changes(int64_t row, AdaptedWeight target) const;
  Norm adapted(int64_t row, Norm norm) const;

  // What as many LoRA adapters as a batch may name would add to those that are loaded.
  int64_t bytes_for_more(const WeightStore& store) const;

 private:
  struct Adapter {
    Mapping memory;
    std::map<AdaptedWeight, WeightChanges> weights;
    std::map<const float*, std::vector<float>> vectors;
  };
  struct Packing {
    PackedMatrix* matrix;
    const MatrixSource* source;
  };

  std::vector<Packing> lay_out(const AdapterParts& parts, Adapter& adapter) const;
  const Adapter* adapter_of(int64_t row) const;

  Context& context_;
  Vault& vault_;
  std::map<int32_t, Adapter> adapters_;
};

}  // namespace relight::backend::cpu
