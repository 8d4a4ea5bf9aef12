#version 460
// Kernels::sum_gated_squares and normalize_gated, with a workgroup for each group of each row.
#define ARGUMENTS GatedNormArguments
#include "common.glsl"
#include "reduce.glsl"

float gate_of(int column) {
  const float gate = load(p.gates, group_y(), column);
  return gate * logistic(gate);
}

void main() {
  const int row = group_y();
  const int end = (group_x() + 1) * p.group_size;
  const int first = end - p.group_size + thread_index();
  float sum = 0;
  if (p.scale != 0 && p.shares != 0) {
    for (int rank = 0; rank < p.ranks_per_group; ++rank)
      sum += float_at(p.shares, rank * p.count + row);
  } else {
    for (int column = first; column < end; column += kThreads) {
      const float value = load(p.values, row, column) * (p.gate_first != 0 ? gate_of(column) : 1);
      sum += value * value;
    }
    sum = group_sum(sum);
  }
  if (p.scale == 0) {
    if (thread_index() == 0) Floats(p.shares).at[row] = sum;
    return;
  }
  const float factor = inversesqrt(sum / (p.group_size * p.ranks_per_group) + p.epsilon);
  for (int column = first; column < end; column += kThreads) {
    store(p.values, row, column,
          load(p.values, row, column) * gate_of(column) * factor * float_at(p.scale, column));
  }
}
