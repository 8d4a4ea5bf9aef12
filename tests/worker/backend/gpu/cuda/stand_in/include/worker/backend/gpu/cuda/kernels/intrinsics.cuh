#pragma once

// Takes the place of the file of this name in src/.

#include "common/base/tensors/small_floats.h"
#include "common/base/tensors/stored_tensor.h"
#include "tests/worker/backend/gpu/cuda/stand_in/builtins.h"
#include "tests/worker/backend/gpu/cuda/stand_in/runtime.h"

namespace relight::backend::cuda {

template <typename... Parameters>
void launch_kernel(const cudaLaunchConfig_t& config, void (*kernel)(Parameters...),
                   const Parameters&... arguments) {
  stand_in::launch(config, reinterpret_cast<const void*>(kernel), [=] { kernel(arguments...); });
}

template <typename T>
T& shared_memory() {
  return *reinterpret_cast<T*>(stand_in::shared_memory);
}

inline float f16_value(uint16_t bits) { return f16_to_float(bits); }

inline uint8_t round_to_fp8(float value) { return float_to_fp8(value); }

template <DType kType>
uint32_t round_to_pair(float first, float second) {
  const auto round = kType == DType::kBF16 ? float_to_bf16 : float_to_f16;
  return round(first) | uint32_t{round(second)} << 16;
}

template <DType kType>
uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c) {
  const auto value = kType == DType::kBF16 ? bf16_to_float : f16_to_float;
  return round_to_pair<kType>(value(a) * value(b) + value(c),
                              value(a >> 16) * value(b >> 16) + value(c >> 16));
}

template <DType kType>
void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  stand_in::multiply_tiles(kType == DType::kBF16, c, a, b0, b1);
}

}  // namespace relight::backend::cuda
