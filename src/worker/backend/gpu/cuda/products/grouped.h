#pragma once

#include <set>

#include "worker/backend/gpu/cuda/context.h"
#include "worker/backend/gpu/cuda/kernels/products/staging.h"
#include "worker/backend/gpu/vendor/products.h"

namespace relight::backend::cuda {

// A mixture's experts by CUTLASS's grouped product, which wants each expert's rows together and
// its weights in 16 bits. Quantized experts are expanded, as many at a time as a slab holds.
class GroupedProducts {
 public:
  explicit GroupedProducts(Context& context) : context_(context) {}

  Result<void> admit(const PackedWeight& weight);
  bool serves(const ExpertWork& work) const;

  // Returns a row for each assignment.
  Result<Rows> run(const ExpertWork& work, cudaStream_t stream) const;

 private:
  ExpertSlab slab_for(const PackedWeight& weight) const;
  // Both `out` and `in` are sorted. Without the biases.
  Result<void> multiply(Rows out, Rows in, const PackedWeight& weight, const Grouping& grouping,
                        cudaStream_t stream) const;
  Result<void> compare_with_plain(Workbench& bench, const PackedWeight& weight) const;

  Context& context_;
  std::set<const PackedWeight*> admitted_;
  DeviceBuffer groups_;
  DeviceBuffer slab_;
};

}  // namespace relight::backend::cuda
