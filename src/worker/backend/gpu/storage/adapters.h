#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/base/memory/arena.h"
#include "worker/backend/adapter_storage.h"
#include "worker/backend/gpu/context.h"
#include "worker/backend/gpu/storage/weights.h"

namespace relight::backend::gpu {

// What all adapters do to one use of a weight. The tables are on the device, and hold a matrix for
// each adapter's index, which is empty if that one has none.
struct WeightChanges {
  // The updates to the same rows, such as the keys' part of a fused projection.
  struct Update {
    int32_t first_row = 0;
    int32_t rows = 0;
    const Matrix* a = nullptr;
    const Matrix* b = nullptr;
  };

  const Matrix* replacements = nullptr;
  int32_t most_replaced = 0;
  std::vector<Update> updates;
};

// Each adapter is one exported allocation, so that the driver can have it back.
class Adapters final : public AdapterStorage {
 public:
  explicit Adapters(Context& context) : context_(context) {}

  Result<void> load(int32_t id, const std::string& name, const AdapterParts& parts) override;
  void unload(int32_t id) override;
  // Numbers the adapters, and writes their tables.
  Result<void> publish();

  const std::map<int32_t, int32_t>& indices() const { return indices_; }
  // Both are null if no adapter changes it.
  const WeightChanges* changes(AdaptedWeight target) const;
  const float* const* replacements(Vector target) const;

  int64_t bytes() const;
  // What --max-loras more LoRA adapters of the largest rank could take.
  int64_t room_for_more(const Weights& weights) const;

 private:
  struct Update {
    AdaptedWeight target;
    int32_t first_row = 0;
    Matrix a;
    Matrix b;
  };
  struct Adapter {
    std::unique_ptr<AddressSpace> memory;
    std::map<AdaptedWeight, Matrix> replacements;
    std::vector<Update> updates;
    std::map<const float*, const float*> vectors;
  };
  class Layout;

  Result<void> attach(Adapter& adapter, const std::string& name, const AdapterParts& parts);
  Result<void> lay_out(Adapter& adapter, const AdapterParts& parts, Layout& layout) const;

  Context& context_;
  std::map<int32_t, Adapter> adapters_;

  std::map<int32_t, int32_t> indices_;
  DeviceBuffer tables_;
  std::map<AdaptedWeight, WeightChanges> changes_;
  std::map<const float*, const float* const*> vectors_;
};

}  // namespace relight::backend::gpu
