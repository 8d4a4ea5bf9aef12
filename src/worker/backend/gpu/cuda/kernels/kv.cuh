#pragma once

#include "worker/backend/gpu/cuda/kernels/values.cuh"

namespace relight::backend::cuda {

// Keys are heads [0, heads) of a block, and values the next `heads`.
__device__ __forceinline__ int64_t vector_index(const KvLayer& kv, int block, int head, int slot) {
  return (int64_t{block} * 2 * kv.heads + head) * kv.block_size + slot;
}

__device__ __forceinline__ Rows vectors_of(const KvLayer& kv) {
  return {kv.values, kv.type, kv.head_size, kv.head_size};
}

}  // namespace relight::backend::cuda
