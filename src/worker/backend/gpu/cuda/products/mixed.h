#pragma once

#include <set>
#include <tuple>

#include "worker/backend/gpu/cuda/context.h"

namespace relight::backend::cuda {

// Products with 4-bit integer weights by CUTLASS, for more rows than our kernel is quick with and
// fewer than pay for expanding the weights. It reads the codes as they are packed, so it is the
// inputs that change their order.
class MixedProducts {
 public:
  explicit MixedProducts(Context& context) : context_(context) {}

  Result<void> admit(const Matrix& matrix);
  bool serves(const Product& product) const;

  // Without the bias.
  Result<void> multiply(const Product& product, cudaStream_t stream) const;

 private:
  Result<void> compare_with_plain(Workbench& bench, Matrix matrix) const;

  Context& context_;
  std::set<std::tuple<int32_t, int32_t, int32_t>> shapes_;
  DeviceBuffer ordered_;
  DeviceBuffer offsets_;
};

}  // namespace relight::backend::cuda
