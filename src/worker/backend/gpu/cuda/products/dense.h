#pragma once

#include <array>
#include <map>

#include "worker/backend/gpu/cuda/context.h"

namespace relight::backend::cuda {

Rows values_of(const Matrix& matrix, DType type);

// Products by cuBLASLt. It picks an algorithm by the number of rows, and promises nothing of the
// order of its sums. So where bits must stay the same, the number is rounded up to a power of two,
// and the algorithm for each of those is used only if start-up saw it give the bits of the largest.
class DenseProducts {
 public:
  explicit DenseProducts(Context& context) : context_(context) {}

  // Whether products of this kind can be made. Only its types, widths and scaling are read.
  Result<bool> admit(const BlasProduct& kind);
  bool has_admitted(const BlasProduct& kind) const;

  Result<void> multiply(BlasProduct product, cudaStream_t stream) const;

 private:
  using Key = std::array<int32_t, 5>;

  static Key key_of(const BlasProduct& kind);

  Context& context_;
  std::map<Key, uint32_t> agreeing_;  // Those powers of two, added up.
};

}  // namespace relight::backend::cuda
