#include "worker/backend/gpu/cuda/products/fp8.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "common/base/tensors/small_floats.h"
#include "worker/backend/gpu/cuda/kernels/products/matmul.h"
#include "worker/backend/gpu/cuda/kernels/products/rounding.h"
#include "worker/backend/gpu/cuda/kernels/rows.h"

namespace relight::backend::cuda {
namespace {

constexpr int32_t kScaledRows = 4;  // With scales by block, cuBLASLt takes multiples of this.

// The best first.
std::vector<Scaling> possible_scalings(const Matrix& matrix, const Card& card) {
  if (matrix.encoding != Encoding::kFp8 || !card.has_fp8_products() || matrix.rows % 16 != 0 ||
      matrix.columns % 16 != 0) {
    return {};
  }
  if (matrix.group_size >= matrix.columns) {
    if (card.is_hopper()) return {Scaling::kByRow, Scaling::kNone};
    return {Scaling::kNone};
  }
  if (card.is_hopper() && matrix.group_size == kFp8Block && matrix.columns % kFp8Block == 0) {
    return {Scaling::kByBlock};
  }
  return {};
}

// Inputs that rounding leaves as they are, though each part has a scale of its own.
float exact_input(int64_t row, int32_t column, Scaling scaling) {
  const int32_t part = scaling == Scaling::kByBlock ? column / kFp8Block : 0;
  const float code = column % kFp8Block == 0
                         ? kFp8Max
                         : fp8_to_float(float_to_fp8(kFp8Max * Workbench::noise(row, column)));
  return std::ldexp(code, -8 - static_cast<int>((row + part) % 3));
}

}  // namespace

Result<void> Fp8Products::admit(const Matrix& matrix) {
  if (scalings_.contains(shape_of(matrix))) return {};
  Memory& memory = *context_.memory;
  const int64_t rows = round_up(context_.config.max_rows, kScaledRows);
  for (const Scaling scaling : possible_scalings(matrix, context_.card)) {
    const int64_t parts = scaling == Scaling::kByBlock ? matrix.columns / kFp8Block : 1;
    TRY(rounded_.reserve(memory, rows_bytes(DType::kFp8, rows, matrix.columns)));
    TRY(scales_.reserve(memory, rows * parts * sizeof(float)));
    TRY(last_rows_.reserve(memory, rows_bytes(matrix.type, kScaledRows, matrix.rows)));
    if (!TRY(passes_trial(matrix, scaling))) continue;
    scalings_[shape_of(matrix)] = scaling;
    break;
  }
  return {};
}

// Logits are worth their full accuracy.
bool Fp8Products::serves(const Product& product) const {
  return product.matrix.encoding == Encoding::kFp8 && product.out.type != DType::kF32 &&
         scalings_.contains(shape_of(product.matrix));
}

Result<Epilogue> Fp8Products::start(const Product& product, cudaStream_t stream) const {
  return start(product, scalings_.at(shape_of(product.matrix)), stream);
}

Fp8Products::Shape Fp8Products::shape_of(const Matrix& matrix) {
  return {matrix.rows, matrix.columns, matrix.group_size};
}

BlasProduct Fp8Products::describe(const Product& product, Scaling scaling) const {
  Rows sums = product.out;
  // Sums that are not yet scaled would overflow float16.
  if (scaling == Scaling::kNone) sums.type = DType::kBF16;
  return {.out = sums,
          .in = rounded_.rows(DType::kFp8, product.count, product.matrix.columns),
          .weights = values_of(product.matrix, DType::kFp8),
          .count = product.count,
          .scaling = scaling,
          .input_scales = scales_.data<float>(),
          .weight_scales = product.matrix.scales};
}

Result<bool> Fp8Products::passes_trial(const Matrix& matrix, Scaling scaling) {
  const Product kind{.out = {.type = matrix.type, .width = matrix.rows}, .matrix = matrix};
  if (!TRY(dense_.admit(describe(kind, scaling)))) return false;
  const std::array scales = {"", " by cuBLASLt 12.9's scales for rows",
                             " by cuBLASLt 12.9's scales for blocks"};
  return context_.trials.passes(
      FastPath::kFp8,
      fmt::format("an FP8 matrix of {} by {}{}", matrix.rows, matrix.columns,
                  scales[static_cast<size_t>(scaling)]),
      [&](Workbench& bench) { return compare_with_plain(bench, matrix, scaling); });
}

Result<void> Fp8Products::compare_with_plain(Workbench& bench, const Matrix& matrix,
                                             Scaling scaling) const {
  const int32_t most = std::min(context_.config.max_rows, 2 * context_.card.multiprocessors + 3);
  const Rows in =
      TRY(bench.rows(matrix.type, most, matrix.columns, [&](int64_t row, int32_t column) {
        return exact_input(row, column, scaling);
      }));
  const Rows expected = TRY(bench.zeros(matrix.type, most, matrix.rows));
  multiply({.out = expected, .in = in, .matrix = matrix, .count = most},
           context_.card.multiprocessors, bench.stream());
  for (const int32_t count : {1, most}) {
    const Rows actual = TRY(bench.zeros(matrix.type, count, matrix.rows));
    const Product product{.out = actual, .in = in, .matrix = matrix, .count = count};
    apply_epilogue(TRY(start(product, scaling, bench.stream())), count, bench.stream());
    TRY(bench.compare(actual, expected, count));
  }
  return {};
}

Result<Epilogue> Fp8Products::start(const Product& product, Scaling scaling,
                                    cudaStream_t stream) const {
  Epilogue rest{.out = product.out, .in = product.out, .bias = product.matrix.bias};
  if (scaling == Scaling::kByBlock) {
    TRY(multiply_blocks(product, stream));
    return rest;
  }
  const BlasProduct rounded = describe(product, scaling);
  round_rows(rounded.in, scales_.data<float>(), product.in, product.count, stream);
  TRY(dense_.multiply(rounded, stream));
  if (scaling == Scaling::kNone) {
    rest.in = rounded.out;
    rest.row_scales = rounded.input_scales;
    rest.column_scales = rounded.weight_scales;
  }
  return rest;
}

// The output has no room for padding, so the rows that need some pass through a buffer that has.
Result<void> Fp8Products::multiply_blocks(const Product& product, cudaStream_t stream) const {
  const auto multiply_rows = [&](Rows out, int32_t first, int32_t count) {
    const BlasProduct rounded =
        describe({.out = out, .matrix = product.matrix, .count = round_up(count, kScaledRows)},
                 Scaling::kByBlock);
    round_blocks(rounded.in, scales_.data<float>(), rows_from(product.in, first), count,
                 rounded.count, stream);
    return dense_.multiply(rounded, stream);
  };
  const int32_t left = product.count % kScaledRows;
  const int32_t whole = product.count - left;
  if (whole > 0) TRY(multiply_rows(product.out, 0, whole));
  if (left == 0) return {};
  const Rows last = last_rows_.rows(product.out.type, kScaledRows, product.out.width);
  TRY(multiply_rows(last, whole, left));
  apply_epilogue({.out = rows_from(product.out, whole), .in = last}, left, stream);
  return {};
}

}  // namespace relight::backend::cuda
