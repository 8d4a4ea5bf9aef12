#pragma once

// What nvcc gives every kernel. The names are CUDA's.
// NOLINTBEGIN

#include <cuda_runtime.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <type_traits>

#include "tests/worker/backend/gpu/cuda/stand_in/grid.h"

// Inlining everything would only slow the build.
#undef __forceinline__
#define __forceinline__ inline
#define __launch_bounds__(...)

using std::isfinite;

template <typename A, typename B>
std::common_type_t<A, B> min(A a, B b) {
  return std::min<std::common_type_t<A, B>>(a, b);
}

template <typename A, typename B>
std::common_type_t<A, B> max(A a, B b) {
  return std::max<std::common_type_t<A, B>>(a, b);
}

inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline int __popc(uint32_t bits) { return std::popcount(bits); }

inline uint32_t __byte_perm(uint32_t low, uint32_t high, uint32_t choices) {
  const uint64_t bytes = uint64_t{high} << 32 | low;
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= (bytes >> (choices >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return result;
}

template <typename T>
T __ldg(const T* address) {
  return *address;
}

template <typename T>
T atomicAdd(T* address, T more) {
  return (*address += more) - more;
}

inline void __syncthreads() { relight::stand_in::meet_block(false); }
inline int __syncthreads_or(int flag) { return relight::stand_in::meet_block(flag != 0); }
inline void __syncwarp() { relight::stand_in::meet_warp(nullptr, 0); }

template <typename T>
T __shfl_sync(uint32_t, T value, int lane) {
  return relight::stand_in::Offers<T>(value)[lane % relight::stand_in::kLanes];
}

template <typename T>
T __shfl_xor_sync(uint32_t lanes, T value, int distance) {
  return __shfl_sync(lanes, value, relight::stand_in::lane() ^ distance);
}

inline uint32_t __ballot_sync(uint32_t, int vote) {
  const relight::stand_in::Offers<int> votes(vote);
  uint32_t bits = 0;
  for (int lane = 0; lane < relight::stand_in::kLanes; ++lane)
    bits |= uint32_t{votes[lane] != 0} << lane;
  return bits;
}

// NOLINTEND
