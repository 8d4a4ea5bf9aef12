#version 460
// Kernels::mix_experts
#define ARGUMENTS MixArguments
#include "common.glsl"

void main() {
  const int row = group_y();
  const int column = own_column();
  if (column >= p.result.width) return;
  float sum = 0;
  for (int i = row * p.top_k; i < (row + 1) * p.top_k; ++i) {
    sum += load(p.assignments, i, column) * float_at(p.weights, i);
  }
  if (p.shared_expert.data != 0) {
    sum += load(p.shared_expert, row, column) *
           (p.shared_gate.data != 0 ? logistic(load(p.shared_gate, row, 0)) : 1);
  }
  store(p.result, row, column, sum);
}
