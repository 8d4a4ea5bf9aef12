#pragma once

#include <map>
#include <tuple>

#include "worker/backend/gpu/cuda/products/dense.h"

namespace relight::backend::cuda {

// Products on the FP8 tensor cores. Their inputs are rounded to FP8, which costs accuracy, so a
// matrix that is served here is served here for any number of rows.
class Fp8Products {
 public:
  Fp8Products(Context& context, DenseProducts& dense) : context_(context), dense_(dense) {}

  Result<void> admit(const Matrix& matrix);
  bool serves(const Product& product) const;

  // Returns what is left to do to the sums.
  Result<Epilogue> start(const Product& product, cudaStream_t stream) const;

 private:
  using Shape = std::tuple<int32_t, int32_t, int32_t>;

  static Shape shape_of(const Matrix& matrix);
  BlasProduct describe(const Product& product, Scaling scaling) const;
  Result<bool> passes_trial(const Matrix& matrix, Scaling scaling);
  Result<void> compare_with_plain(Workbench& bench, const Matrix& matrix, Scaling scaling) const;
  Result<Epilogue> start(const Product& product, Scaling scaling, cudaStream_t stream) const;
  Result<void> multiply_blocks(const Product& product, cudaStream_t stream) const;

  Context& context_;
  DenseProducts& dense_;
  std::map<Shape, Scaling> scalings_;  // With kNone, the epilogue scales the rows.
  DeviceBuffer rounded_;
  DeviceBuffer scales_;
  DeviceBuffer last_rows_;
};

}  // namespace relight::backend::cuda
