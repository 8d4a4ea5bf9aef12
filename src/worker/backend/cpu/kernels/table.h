#pragma once

// Each source file here fills its part of this instruction set's table.

#include "worker/backend/cpu/kernels/kernels.h"

namespace relight::backend::cpu::RELIGHT_ISA {

void add_matmul_kernels(Kernels& kernels);
void add_integer_matmul_kernels(Kernels& kernels);
void add_crossed_float_kernels(Kernels& kernels);
void add_attention_kernels(Kernels& kernels);
void add_encoder_kernels(Kernels& kernels);
void add_kv_kernels(Kernels& kernels);
void add_state_kernels(Kernels& kernels);
void add_recurrent_kernels(Kernels& kernels);
void add_row_kernels(Kernels& kernels);

Kernels kernels();

}  // namespace relight::backend::cpu::RELIGHT_ISA
