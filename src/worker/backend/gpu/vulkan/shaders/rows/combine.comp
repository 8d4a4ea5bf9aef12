#version 460
// All that takes each value by itself.
#define ARGUMENTS CombineArguments
#include "common.glsl"

void main() {
  const int row = group_y();
  const int column = own_column();
  if (column >= p.result.width) return;
  precise float value = load(p.source, p.picks != 0 ? int_at(p.picks, row) : row, column);
  if (p.rule == kAddRule) value = (load(p.result, row, column) + value) * p.scale;
  if (p.rule == kMultiplyRule) value *= load(p.result, row, column);
  if (p.rule == kClampRule) value = value < p.least ? p.least : value > p.most ? p.most : value;
  if (p.rule == kSumRanksRule) {
    for (int rank = 1; rank < p.ranks; ++rank)
      value += load(p.source, row, rank * p.rank_stride + column);
  }
  store(p.result, row, column, value);
}
