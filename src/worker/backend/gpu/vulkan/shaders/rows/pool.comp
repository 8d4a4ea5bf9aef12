#version 460
// Kernels::pool_rows
#define ARGUMENTS PoolArguments
#include "common.glsl"

void main() {
  const int column = own_column();
  if (column >= p.source.width) return;
  const ivec2 span = ConstPairs(p.spans).at[group_y()];
  const int first = p.takes_last != 0 ? span.x + span.y - 1 : span.x;
  const int count = p.takes_mean != 0 ? span.y : 1;
  float sum = 0;
  for (int row = first; row < first + count; ++row) sum += load(p.source, row, column);
  store(p.result, group_y(), column, count > 1 ? sum / count : sum);
}
