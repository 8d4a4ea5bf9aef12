#pragma once

#include <deque>
#include <vector>

#include "common/base/memory/arena.h"
#include "worker/backend/gpu/cuda/context.h"
#include "worker/backend/gpu/cuda/storage/matrix_writer.h"

namespace relight::backend::cuda {

struct PackedWeight final : Weight {
  // For experts, it has no values: only the widest shape, and an input order if any has one.
  Matrix matrix;
  WeightUse use = WeightUse::kLinear;
  int32_t experts = 0;
  DeviceBuffer expert_table;  // A Matrix for each.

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
  // Makes the arena read-only.
  Result<void> seal();

  const std::deque<PackedWeight>& all() const { return weights_; }
  int64_t bytes() const { return arena_.used_bytes(); }

 private:
  Weights(Context& context, Arena arena) : context_(&context), arena_(std::move(arena)) {}

  Result<std::byte*> store(std::string_view name, size_t bytes,
                           FunctionRef<Result<void>(std::byte*)> write);
  Result<std::vector<Matrix>> store_matrices(std::string_view name,
                                             std::span<const MatrixSource* const> sources);
  Result<void> publish(DeviceBuffer& table, const std::vector<Matrix>& matrices);

  Context* context_;
  Arena arena_;
  MatrixWriter writer_{*context_};
  std::deque<PackedWeight> weights_;
};

}  // namespace relight::backend::cuda
