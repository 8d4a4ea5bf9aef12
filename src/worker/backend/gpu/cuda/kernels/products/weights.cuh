#pragma once

// Reading a run of a packed matrix's weights as floats, in any encoding.

#include "worker/backend/gpu/cuda/kernels/values.cuh"

namespace relight::backend::cuda {

__device__ __forceinline__ Run load_codes(const Matrix& matrix, const std::byte* row, int column) {
  Run run;
  if (matrix.encoding == Encoding::kInt4 || matrix.block_scales != nullptr) {
    const int step = column / kStepColumns;
    const int chunk = column % kStepColumns / 32;
    const int part = column % 32 / kRun;
    const uint32_t word = reinterpret_cast<const uint32_t*>(row)[step * 16 + part * 4 + chunk];
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const uint32_t code = word >> (i / 2 * 4 + i % 2 * 16) & 0xf;
      run[i] = matrix.encoding == Encoding::kInt4 ? code : fp4_value(code);
    }
    return run;
  }
  const uint2 words = *reinterpret_cast<const uint2*>(row + column);
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    const uint8_t code = (i < 4 ? words.x : words.y) >> (i % 4 * 8);
    run[i] = matrix.encoding == Encoding::kFp8 ? fp8_value(code) : code;
  }
  return run;
}

__device__ __forceinline__ Run load_weights(const Matrix& matrix, int row, int column) {
  const std::byte* values = matrix.values + row * matrix.row_bytes;
  if (matrix.encoding == Encoding::kFloat) {
    return load_run({const_cast<std::byte*>(values), matrix.type, matrix.columns}, 0, column);
  }
  const int64_t group = int64_t{column / matrix.group_size} * matrix.rows + row;
  float zero = matrix.encoding == Encoding::kInt4   ? 8
               : matrix.encoding == Encoding::kInt8 ? 128
                                                    : 0;
  if (matrix.zeros != nullptr) zero = matrix.zeros[group];
  float scale = matrix.scales[group];
  if (matrix.encoding == Encoding::kMxfp4) {
    scale *= e8m0_value(matrix.block_scales[int64_t{column / 32} * matrix.rows + row]);
  } else if (matrix.encoding == Encoding::kNvfp4) {
    scale *= fp8_value(matrix.block_scales[int64_t{column / 16} * matrix.rows + row]);
  }
  Run run = load_codes(matrix, values, column);
#pragma unroll
  for (int i = 0; i < kRun; ++i) run[i] = (run[i] - zero) * scale;
  return run;
}

}  // namespace relight::backend::cuda
