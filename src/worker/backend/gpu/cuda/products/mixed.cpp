#include "worker/backend/gpu/cuda/products/mixed.h"

#include <algorithm>

#include "worker/backend/gpu/cuda/kernels/products/matmul.h"
#include "worker/backend/gpu/cuda/kernels/products/staging.h"
#include "worker/backend/gpu/cuda/plan/product_plan.h"
#include "worker/backend/gpu/cuda/runtime/errors.h"

namespace relight::backend::cuda {

Result<void> MixedProducts::admit(const Matrix& matrix) {
  const BackendConfig& config = context_.config;
  // Packing mixes the columns of a step, so those must share their scale.
  if (!context_.card.is_hopper() || config.batch_invariant ||
      config.max_rows <= kMostFusedBeforeMixed || matrix.encoding != Encoding::kInt4 ||
      matrix.rows % kRun != 0 || matrix.columns % kStepColumns != 0 ||
      matrix.group_size % kStepColumns != 0) {
    return {};
  }
  const int64_t groups = ceil_div(matrix.columns, matrix.group_size);
  TRY(offsets_.reserve(*context_.memory, groups * matrix.rows * sizeof(float)));
  TRY(ordered_.reserve(
      *context_.memory,
      rows_bytes(matrix.type, std::min(config.max_rows, kMostMixed), matrix.columns)));
  const std::string what = fmt::format("a 4-bit matrix of {} by {} in groups of {}", matrix.rows,
                                       matrix.columns, matrix.group_size);
  if (TRY(context_.trials.passes(FastPath::kInt4, what, [&](Workbench& bench) {
        return compare_with_plain(bench, matrix);
      }))) {
    shapes_.emplace(matrix.rows, matrix.columns, matrix.group_size);
  }
  return {};
}

bool MixedProducts::serves(const Product& product) const {
  const Matrix& matrix = product.matrix;
  return matrix.encoding == Encoding::kInt4 && product.out.type == matrix.type &&
         shapes_.contains({matrix.rows, matrix.columns, matrix.group_size});
}

Result<void> MixedProducts::multiply(const Product& product, cudaStream_t stream) const {
  const Matrix& matrix = product.matrix;
  const Rows ordered = ordered_.rows(matrix.type, product.count, matrix.columns);
  order_as_codes(ordered, product.in, product.count, stream);
  find_offsets(offsets_.data<float>(), matrix, stream);
  return check(hopper::multiply_mixed({.is_bf16 = context_.is_bf16(),
                                       .out = {product.out.data, product.out.stride},
                                       .in = {ordered.data, ordered.stride},
                                       .outputs = matrix.rows,
                                       .inputs = matrix.columns,
                                       .workspace = context_.workspace.data(),
                                       .multiprocessors = context_.card.multiprocessors},
                                      {.codes = matrix.values,
                                       .scales = matrix.scales,
                                       .offsets = offsets_.data<float>(),
                                       .group_size = std::min(matrix.group_size, matrix.columns)},
                                      product.count, stream),
               "launch CUTLASS's mixed product");
}

// On a real card the rows come to more than one tile, and are too few to fill it.
Result<void> MixedProducts::compare_with_plain(Workbench& bench, Matrix matrix) const {
  matrix.bias = nullptr;
  const int32_t count = std::min(context_.config.max_rows, 2 * context_.card.multiprocessors + 3);
  const Rows in = TRY(bench.rows(matrix.type, count, matrix.columns, Workbench::noise));
  const Rows expected = TRY(bench.zeros(matrix.type, count, matrix.rows));
  const Rows actual = TRY(bench.zeros(matrix.type, count, matrix.rows));
  cuda::multiply({.out = expected, .in = in, .matrix = matrix, .count = count},
                 context_.card.multiprocessors, bench.stream());
  TRY(multiply({.out = actual, .in = in, .matrix = matrix, .count = count}, bench.stream()));
  return bench.compare(actual, expected, count);
}

}  // namespace relight::backend::cuda
