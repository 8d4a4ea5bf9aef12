#version 460
// Kernels::measure_heads and normalize_across_heads. One workgroup takes a row's queries, and one
// its keys.
#define ARGUMENTS SpanningNormArguments
#include "common.glsl"
#include "reduce.glsl"

void main() {
  const NormView norm = group_x() == 0 ? p.norms[0] : p.norms[1];
  Floats heads = Floats(row_at(p.qkv, group_y()) + uint(4 * group_x() * p.first_key));
  const int size = abs(norm.size);
  float sum = 0;
  if (p.ranks == 0) {
    for (int i = thread_index(); i < size; i += kThreads) sum += heads.at[i] * heads.at[i];
    sum = group_sum(sum);
    if (thread_index() == 0) Floats(p.means).at[2 * group_y() + group_x()] = sum / size;
    return;
  }
  for (int rank = 0; rank < p.ranks; ++rank)
    sum += float_at(p.means, 2 * (rank * p.count + group_y()) + group_x());
  const float factor = inversesqrt(sum / p.ranks + norm.epsilon);
  for (int i = thread_index(); i < size; i += kThreads)
    heads.at[i] *= factor * float_at(norm.scale, i);
}
