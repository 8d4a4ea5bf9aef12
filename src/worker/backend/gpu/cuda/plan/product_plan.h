#pragma once

// Which code multiplies a matrix, and in what pieces. The number of rows may choose between methods
// that differ in the order of their sums, and never between those that differ in accuracy.

#include <algorithm>

#include "common/base/numeric.h"
#include "worker/backend/gpu/cuda/kernels/views.h"

namespace relight::backend::cuda {

enum class Method : uint8_t {
  kDense,     // cuBLASLt, on 16-bit weights.
  kFused,     // Our kernel, which dequantizes in registers and so reads the fewest bytes.
  kFp8,       // cuBLASLt, on FP8 weights and inputs rounded to FP8.
  kMixed,     // CUTLASS, which dequantizes 4-bit weights in registers too.
  kExpanded,  // cuBLASLt, on slabs of weights that were first dequantized to 16 bits.
};

// What start-up found to work for one matrix.
struct MethodOptions {
  bool dense = false;
  bool fp8 = false;
  bool mixed = false;
  bool same_bits = false;  // Only one method may be used.
};

// The bounds are estimates of where the next method becomes the quicker.
inline constexpr int32_t kMostFusedBeforeMixed = 128;
inline constexpr int32_t kMostFused = 256;
inline constexpr int32_t kMostMixed = 1024;

constexpr Method choose_method(int32_t count, const MethodOptions& options) {
  if (options.dense) return Method::kDense;
  if (options.fp8) return Method::kFp8;
  if (options.same_bits) return Method::kFused;
  if (options.mixed && count > kMostFusedBeforeMixed && count <= kMostMixed) return Method::kMixed;
  return count <= kMostFused ? Method::kFused : Method::kExpanded;
}

// Whole tiles of cuBLASLt's, which also keeps each slab's outputs aligned.
constexpr int32_t slab_rows(const Matrix& matrix) {
  constexpr int64_t kSlabValues = 32 * kMiB;
  constexpr int64_t kTileRows = 256;
  return std::min<int64_t>(matrix.rows, round_up(ceil_div(kSlabValues, matrix.columns), kTileRows));
}

// CUTLASS takes a mixture's experts if the average one has more rows than this. Quantized experts
// must first be expanded, which takes many more rows to pay for.
constexpr int32_t most_fused_for_each_expert(Encoding encoding) {
  return encoding == Encoding::kFloat ? kNarrowTile : 384;
}

}  // namespace relight::backend::cuda
