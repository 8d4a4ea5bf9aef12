#pragma once

// Launching kernels, and what a warp or a block does together. Blocks are one-dimensional and made
// of whole warps. The order of a reduction depends on the size of the block alone, which never
// depends on the batch.

#include <cuda_runtime.h>

#include <cmath>
#include <cstdint>

#include "common/base/numeric.h"
#include "worker/backend/gpu/cuda/kernels/intrinsics.cuh"
#include "worker/backend/gpu/cuda/kernels/views.h"

namespace relight::backend::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kMaxThreads = 1024;
inline constexpr unsigned kAllLanes = 0xffffffff;

struct Grid {
  dim3 blocks;
  int threads = kWarp;
  size_t shared_bytes = 0;
};

// A failure is left for cudaGetLastError.
template <typename... Parameters>
void launch(void (*kernel)(Parameters...), const Grid& grid, cudaStream_t stream,
            std::type_identity_t<Parameters>... arguments) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = grid.blocks;
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream;
  launch_kernel(config, kernel, arguments...);
}

// Enough whole warps to give each of `items` a thread, up to `limit` threads.
inline int threads_for(int items, int limit = kMaxThreads) {
  return items >= limit ? limit : round_up(items > 0 ? items : 1, kWarp);
}

__device__ __forceinline__ int thread_index() { return threadIdx.x; }
__device__ __forceinline__ int thread_count() { return blockDim.x; }
__device__ __forceinline__ int lane_index() { return threadIdx.x % kWarp; }
__device__ __forceinline__ int warp_index() { return threadIdx.x / kWarp; }
__device__ __forceinline__ int warp_count() { return blockDim.x / kWarp; }

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a > b ? a : b;
  }
};

// Every lane gets the result.
template <typename T, typename Combine>
__device__ __forceinline__ T warp_reduce(T value, Combine combine) {
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// Every thread gets the result, and `scratch` is free again afterwards.
template <typename T, typename Combine>
__device__ __forceinline__ T block_reduce(T value, Combine combine, T (&scratch)[kWarp]) {
  value = warp_reduce(value, combine);
  if (lane_index() == 0) scratch[warp_index()] = value;
  __syncthreads();
  value = scratch[0];
  for (int warp = 1; warp < warp_count(); ++warp) value = combine(value, scratch[warp]);
  __syncthreads();
  return value;
}

// Keys order as their floats do. A NaN has a place too, so a search always finds a valid index.
__device__ __forceinline__ uint32_t key_of(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);  // The sum turns -0 into 0.
  return (bits >> 31) != 0 ? ~bits : bits | 0x80000000U;
}

__device__ __forceinline__ float value_of(uint32_t key) {
  return __uint_as_float((key >> 31) != 0 ? key & 0x7fffffffU : ~key);
}

// Orders by value, and among equal values puts the lower index higher.
using Ranked = unsigned long long;

__device__ __forceinline__ Ranked ranked(float value, int index) {
  return Ranked{key_of(value)} << 32 | ~static_cast<uint32_t>(index);
}
__device__ __forceinline__ int ranked_index(Ranked entry) { return ~static_cast<uint32_t>(entry); }
__device__ __forceinline__ float ranked_value(Ranked entry) { return value_of(entry >> 32); }

// One thread of the grid advances the counter.
__device__ __forceinline__ void beat(const Heartbeat& heartbeat) {
  if (threadIdx.x != 0 || blockIdx.x != 0 || blockIdx.y != 0) return;
  *static_cast<volatile uint64_t*>(heartbeat.published) = ++*heartbeat.count;
}

}  // namespace relight::backend::cuda
