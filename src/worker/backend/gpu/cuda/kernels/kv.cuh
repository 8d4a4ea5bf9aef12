#pragma once

#include "worker/backend/gpu/cuda/kernels/values.cuh"

namespace relight::backend::cuda {

// Keys are heads [0, heads) of a block, and values the next `heads`.
__device__ __forceinline__ int64_t vector_index(const KvLayer& kv, int block, int head, int slot) {
  return (int64_t{block} * kv.vectors_per_slot() + head) * kv.block_size + slot;
}

__device__ __forceinline__ Rows vectors_of(const KvLayer& kv) {
  return {kv.values, kv.type, kv.head_size, kv.head_size};
}

// The `size` values of every row from `first`, of 16 bits each.
__device__ __forceinline__ Rows head_at(const Rows& rows, int first, int size) {
  return {static_cast<uint16_t*>(rows.data) + first, rows.type, size, rows.stride};
}

}  // namespace relight::backend::cuda
