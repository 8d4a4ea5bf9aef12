#pragma once

#include <deque>
#include <vector>

#include "worker/backend/gpu/context.h"
#include "worker/backend/gpu/storage/matrix_writer.h"
#include "worker/backend/gpu/storage/packed_weight.h"

namespace relight::backend::gpu {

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
  int64_t bytes() const { return arena_->bytes(); }

 private:
  Weights(Context& context, std::unique_ptr<KeptSpans> arena)
      : context_(&context), arena_(std::move(arena)) {}

  Result<std::byte*> store(std::string_view name, size_t bytes,
                           FunctionRef<Result<void>(std::byte*)> write);
  Result<std::vector<Matrix>> store_matrices(std::string_view name,
                                             std::span<const MatrixSource* const> sources);
  Result<void> publish(DeviceBuffer& table, const std::vector<Matrix>& matrices);

  Context* context_;
  std::unique_ptr<KeptSpans> arena_;
  MatrixWriter writer_{*context_};
  std::deque<PackedWeight> weights_;
};

}  // namespace relight::backend::gpu
