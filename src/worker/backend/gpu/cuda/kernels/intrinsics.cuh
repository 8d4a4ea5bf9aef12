#pragma once

// Everything that kernels use beyond shuffles, barriers and atomics. The tests put a stand-in in
// this file's place, and so run the rest of the kernels' source on the CPU.
//
// A "pair" is two 16-bit floats in a word, the first in its low half.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include <cstdint>

#include "common/base/tensors/stored_tensor.h"

namespace relight::backend::cuda {

template <typename... Parameters>
void launch_kernel(const cudaLaunchConfig_t& config, void (*kernel)(Parameters...),
                   const Parameters&... arguments) {
  cudaLaunchKernelEx(&config, kernel, arguments...);
}

template <typename T>
__device__ __forceinline__ T& shared_memory() {
  extern __shared__ uint4 shared_words[];
  return *reinterpret_cast<T*>(shared_words);
}

__device__ __forceinline__ float f16_value(uint16_t bits) {
  return __half2float(__ushort_as_half(bits));
}

// Saturates.
__device__ __forceinline__ uint8_t round_to_fp8(float value) {
  return __nv_cvt_float_to_fp8(value, __NV_SATFINITE, __NV_E4M3);
}

template <DType kType>
__device__ __forceinline__ uint32_t round_to_pair(float first, float second) {
  uint32_t pair;
  if constexpr (kType == DType::kBF16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

// a × b + c, with subnormal inputs kept.
template <DType kType>
__device__ __forceinline__ uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t pair;
  if constexpr (kType == DType::kBF16) {
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  } else {
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
  }
  return pair;
}

// A warp's c[16, 8] += a[16, 16] × b[16, 8] on the tensor cores. With g = lane / 4 and
// t = 2 × (lane % 4), a lane holds the pairs that start at
//   a: [g, t], [g + 8, t], [g, t + 8], [g + 8, t + 8]
//   b: [t, g], [t + 8, g]
// and the floats c[g, t], c[g, t + 1], c[g + 8, t], c[g + 8, t + 1].
template <DType kType>
__device__ __forceinline__ void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0,
                                    uint32_t b1) {
  if constexpr (kType == DType::kBF16) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

}  // namespace relight::backend::cuda
