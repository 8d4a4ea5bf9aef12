#pragma once

// Which code multiplies a matrix, and in what pieces.

#include <algorithm>

#include "common/base/numeric.h"
#include "worker/backend/gpu/cuda/kernels/views.h"

namespace relight::backend::cuda {

enum class Method : uint8_t {
  kDense,     // cuBLASLt, on 16-bit weights.
  kFused,     // Our kernel, which dequantizes in registers and so reads the fewest bytes.
  kFp8,       // cuBLASLt, on FP8 weights and inputs rounded to FP8.
  kExpanded,  // cuBLASLt, on slabs of weights that were first dequantized to 16 bits.
};

// Both bounds are estimates of where reading the weights stops being the larger cost.
constexpr Method choose_method(const Matrix& matrix, int32_t count, bool has_fp8_products) {
  constexpr int32_t kMostFusedForFp8 = 32;
  constexpr int32_t kMostFused = 128;
  if (matrix.encoding == Encoding::kFloat) return Method::kDense;
  if (matrix.encoding == Encoding::kFp8 && has_fp8_products &&
      matrix.group_size >= matrix.columns && matrix.rows % 16 == 0 && matrix.columns % 16 == 0) {
    return count <= kMostFusedForFp8 ? Method::kFused : Method::kFp8;
  }
  return count <= kMostFused ? Method::kFused : Method::kExpanded;
}

// Whole tiles of cuBLASLt's, which also keeps each slab's outputs aligned.
constexpr int32_t slab_rows(const Matrix& matrix) {
  constexpr int64_t kSlabValues = 32 * kMiB;
  constexpr int64_t kTileRows = 256;
  return std::min<int64_t>(matrix.rows, round_up(ceil_div(kSlabValues, matrix.columns), kTileRows));
}

}  // namespace relight::backend::cuda
