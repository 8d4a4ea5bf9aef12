#pragma once

#include <cstdint>
#include <span>

#include "worker/backend/cpu/kernels/kernels.h"

namespace relight::backend::cpu {

struct Choice {
  int32_t expert = 0;
  float share = 0;
};

// Fills `choices` for one row. It overwrites `logits`, and `standings`, which is as long.
void choose_experts(std::span<Choice> choices, std::span<float> logits, float* standings,
                    const Router& router, const RowKernels& kernels);

}  // namespace relight::backend::cpu
