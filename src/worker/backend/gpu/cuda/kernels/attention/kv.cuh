#pragma once

#include "worker/backend/gpu/cuda/kernels/values.cuh"

namespace relight::backend::cuda {

// Keys are heads [0, heads) of a block, and values the next `heads`.
__device__ __forceinline__ int place_in_block(const KvLayer& kv, int head, int slot) {
  return head * kv.block_size + slot;
}

// A row of `vectors_of`. Blocks need not be a whole number of vectors apart, so rows overlap.
__device__ __forceinline__ int64_t vector_index(const KvLayer& kv, int block, int head, int slot) {
  return block * kv.block_values + int64_t{place_in_block(kv, head, slot)} * kv.head_size;
}

__device__ __forceinline__ Rows vectors_of(const KvLayer& kv) {
  return {kv.values, kv.type, kv.head_size, 1};
}

__device__ __forceinline__ uint32_t& checksum_of(const KvLayer& kv, int block, int place) {
  return kv.checksums[block * kv.block_checksums + place];
}

// The `size` values of every row from `first`, of 16 bits each.
__device__ __forceinline__ Rows head_at(const Rows& rows, int first, int size) {
  return {static_cast<uint16_t*>(rows.data) + first, rows.type, size, rows.stride};
}

}  // namespace relight::backend::cuda
