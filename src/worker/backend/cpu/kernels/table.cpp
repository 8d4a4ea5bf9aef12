#include "worker/backend/cpu/kernels/table.h"

namespace relight::backend::cpu::RELIGHT_ISA {

Kernels kernels() {
  Kernels table;
  add_matmul_kernels(table);
  add_crossed_float_kernels(table);
  add_attention_kernels(table);
  add_encoder_kernels(table);
  add_kv_kernels(table);
  add_state_kernels(table);
  add_recurrent_kernels(table);
  add_row_kernels(table);
  return table;
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
