#pragma once

#include <deque>
#include <span>
#include <string_view>
#include <vector>

#include "common/base/memory/arena.h"
#include "worker/backend/backend.h"
#include "worker/backend/cpu/context.h"
#include "worker/backend/cpu/storage/packed_matrix.h"

namespace relight::backend::cpu {

struct PackedWeight final : Weight {
  WeightUse use = WeightUse::kLinear;
  bool is_experts = false;
  std::vector<PackedMatrix> matrices;  // One, or one an expert.

  const PackedMatrix& matrix() const { return matrices.front(); }
  // Each row goes through `top_k` of the matrices, which are taken to be equally likely.
  Work work(int64_t rows, int32_t top_k = 1) const;
};

inline const PackedWeight& packed(const Weight& weight) {
  return static_cast<const PackedWeight&>(weight);
}

// Packs weights into an arena that outlives the worker, or finds them there.
class WeightStore final : public WeightStorage {
 public:
  static Result<WeightStore> open(Context& context, Vault& vault);

  bool takes_lean_matrices() const override { return true; }
  Result<Weight*> load_matrix(std::string_view name, const MatrixSource& source,
                              WeightUse use) override;
  Result<Weight*> load_experts(std::string_view name, std::span<const MatrixSource* const> sources,
                               WeightUse use) override;
  Result<Vector> load_vector(std::string_view name, int64_t size,
                             FunctionRef<void(std::span<float>)> fill) override;
  Result<void> protect() { return arena_.protect(Access::kReadOnly); }

  const std::deque<PackedWeight>& weights() const { return weights_; }

 private:
  WeightStore(Context& context, Arena arena) : context_(&context), arena_(std::move(arena)) {}

  Result<Weight*> load(std::string_view name, std::span<const MatrixSource* const> sources,
                       WeightUse use, bool is_experts);
  Result<Arena::Span> claim(std::string_view name, size_t bytes);
  Result<void> place(std::string_view name, std::span<PackedMatrix> matrices,
                     std::span<const MatrixSource* const> sources);

  Context* context_;
  Arena arena_;
  std::deque<PackedWeight> weights_;
};

}  // namespace relight::backend::cpu
