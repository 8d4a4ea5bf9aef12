#pragma once

// Reading and writing values of any type as floats. The type is a run-time argument: these kernels
// wait for memory, so a branch that a whole grid takes alike is free, and they need no templates.

#include "worker/backend/gpu/cuda/kernels/threads.cuh"

namespace relight::backend::cuda {

struct Run {
  float values[kRun];

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }
};

__device__ __forceinline__ float fp8_value(uint8_t bits) {
  if ((bits & 0x7f) == 0x7f) return NAN;
  return f16_value((bits & 0x80) << 8 | (bits & 0x7f) << 7) * 256;
}

__device__ __forceinline__ float fp4_value(uint32_t bits) {
  return f16_value((bits & 8) << 12 | (bits & 7) << 9) * 0x1p14F;
}

// The smallest, 2^-127, reads as 0.
__device__ __forceinline__ float e8m0_value(uint8_t bits) {
  return __uint_as_float(uint32_t{bits} << 23);
}

// For the types of 8 and 16 bits.
__device__ __forceinline__ float decode(DType type, uint16_t bits) {
  if (type == DType::kBF16) return __uint_as_float(uint32_t{bits} << 16);
  return type == DType::kF16 ? f16_value(bits) : fp8_value(bits);
}

__device__ __forceinline__ uint32_t encode_pair(DType type, float first, float second) {
  return type == DType::kBF16 ? round_to_pair<DType::kBF16>(first, second)
                              : round_to_pair<DType::kF16>(first, second);
}

__device__ __forceinline__ uint16_t encode(DType type, float value) {
  return type == DType::kFp8 ? round_to_fp8(value) : encode_pair(type, value, 0);
}

__device__ __forceinline__ uint16_t load_bits(const Rows& rows, int64_t row, int column) {
  const int64_t index = row * rows.stride + column;
  return rows.type == DType::kFp8 ? static_cast<const uint8_t*>(rows.data)[index]
                                  : static_cast<const uint16_t*>(rows.data)[index];
}

__device__ __forceinline__ void store_bits(const Rows& rows, int64_t row, int column,
                                           uint16_t bits) {
  const int64_t index = row * rows.stride + column;
  if (rows.type == DType::kFp8) {
    static_cast<uint8_t*>(rows.data)[index] = bits;
  } else {
    static_cast<uint16_t*>(rows.data)[index] = bits;
  }
}

__device__ __forceinline__ float load(const Rows& rows, int64_t row, int column) {
  if (rows.type == DType::kF32) return static_cast<float*>(rows.data)[row * rows.stride + column];
  return decode(rows.type, load_bits(rows, row, column));
}

__device__ __forceinline__ void store(const Rows& rows, int64_t row, int column, float value) {
  if (rows.type == DType::kF32) {
    static_cast<float*>(rows.data)[row * rows.stride + column] = value;
  } else {
    store_bits(rows, row, column, encode(rows.type, value));
  }
}

// Where a whole run of 16-bit values lies, if one access can move it; otherwise null.
__device__ __forceinline__ uint4* whole_run(const Rows& rows, int64_t row, int column) {
  if (rows.type != DType::kBF16 && rows.type != DType::kF16) return nullptr;
  uint16_t* first = static_cast<uint16_t*>(rows.data) + row * rows.stride + column;
  const bool aligned = reinterpret_cast<uintptr_t>(first) % sizeof(uint4) == 0;
  return aligned && column + kRun <= rows.width ? reinterpret_cast<uint4*>(first) : nullptr;
}

__device__ __forceinline__ Run decode_run(DType type, uint4 words) {
  const uint32_t pairs[] = {words.x, words.y, words.z, words.w};
  Run run;
#pragma unroll
  for (int i = 0; i < kRun; ++i) run[i] = decode(type, pairs[i / 2] >> (i % 2 * 16));
  return run;
}

// Columns past the width read as zero.
__device__ __forceinline__ Run load_run(const Rows& rows, int64_t row, int column) {
  if (const uint4* whole = whole_run(rows, row, column)) return decode_run(rows.type, *whole);
  Run run;
#pragma unroll
  for (int i = 0; i < kRun; ++i) run[i] = column + i < rows.width ? load(rows, row, column + i) : 0;
  return run;
}

// Columns past the width are left alone.
__device__ __forceinline__ void store_run(const Rows& rows, int64_t row, int column,
                                          const Run& run) {
  if (uint4* whole = whole_run(rows, row, column)) {
    *whole = {encode_pair(rows.type, run[0], run[1]), encode_pair(rows.type, run[2], run[3]),
              encode_pair(rows.type, run[4], run[5]), encode_pair(rows.type, run[6], run[7])};
  } else {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (column + i < rows.width) store(rows, row, column + i, run[i]);
    }
  }
}

// A grid that gives a thread to each run of `count` rows: blockIdx.x is the row.
inline Grid grid_of_runs(int32_t count, int32_t width) {
  const int runs = ceil_div(width, kRun);
  const int threads = threads_for(runs, 128);
  return {.blocks = dim3(count, ceil_div(runs, threads)), .threads = threads};
}

__device__ __forceinline__ int run_column() {
  return (blockIdx.y * blockDim.x + threadIdx.x) * kRun;
}

}  // namespace relight::backend::cuda
