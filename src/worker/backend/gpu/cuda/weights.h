#pragma once

#include <deque>
#include <map>
#include <vector>

#include "common/base/arena.h"
#include "worker/backend/gpu/cuda/context.h"

namespace relight::backend::cuda {

// The adapters' updates to the same rows of a matrix, such as the keys' part of a fused projection.
struct LoraPart {
  int32_t first_row = 0;
  int32_t rows = 0;
  // By adapter index. Those that leave these rows alone have empty matrices.
  std::vector<Matrix> a;
  std::vector<Matrix> b;
  DeviceBuffer a_table;  // The same on the device, from finish_loading on.
  DeviceBuffer b_table;
};

struct PackedWeight final : Weight {
  // For experts, it has no values: only the widest shape, and an input order if any has one.
  Matrix matrix;
  WeightUse use = WeightUse::kLinear;
  int32_t experts = 0;
  DeviceBuffer expert_table;  // A Matrix for each.
  std::vector<LoraPart> lora;

  int32_t outputs() const { return use == WeightUse::kGated ? matrix.rows / 2 : matrix.rows; }
};

inline const PackedWeight& packed(const Weight& weight) {
  return static_cast<const PackedWeight&>(weight);
}

// Packs weights into the arena that the keeper holds, or finds them there.
class Weights final : public WeightStorage {
 public:
  static Result<Weights> open(Context& context);

  Result<Weight*> load_matrix(std::string_view name, const MatrixSource& source,
                              WeightUse use) override;
  Result<Weight*> load_experts(std::string_view name, std::span<const MatrixSource* const> sources,
                               WeightUse use) override;
  Result<Vector> load_vector(std::string_view name, int64_t size,
                             FunctionRef<void(std::span<float>)> fill) override;
  Result<void> load_lora(std::string_view name, Weight& base, const LoraUpdate& update) override;
  // Publishes the adapters, and makes the arena read-only.
  Result<void> seal();

  const std::deque<PackedWeight>& all() const { return weights_; }
  const std::map<int32_t, int32_t>& adapter_indices() const { return adapter_indices_; }
  int64_t bytes() const { return arena_.used_bytes(); }
  // What --max-loras more adapters of the largest rank could take.
  int64_t room_for_adapters() const;

 private:
  Weights(Context& context, Arena arena) : context_(&context), arena_(std::move(arena)) {}

  Result<std::byte*> store(std::string_view name, size_t bytes,
                           FunctionRef<Result<void>(std::byte*)> write);
  Result<std::vector<Matrix>> store_matrices(std::string_view name,
                                             std::span<const MatrixSource* const> sources);
  Result<void> write_matrix(const MatrixSource& source, std::byte* start);
  Result<void> publish(DeviceBuffer& table, const std::vector<Matrix>& matrices);

  Context* context_;
  Arena arena_;
  bool sealed_ = false;
  PinnedBuffer staging_;
  std::deque<PackedWeight> weights_;
  std::map<int32_t, int32_t> adapter_indices_;
};

}  // namespace relight::backend::cuda
