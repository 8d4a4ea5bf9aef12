#version 460
// Products::arrange_inputs
#define ARGUMENTS ArrangeArguments
#include "common.glsl"
#include "product.glsl"

void main() {
  const Work work = find_work(1);
  const int column = own_column();
  if (column >= p.result.width) return;
  int from = column < work.matrix.columns ? column : -1;
  if (from >= 0 && work.matrix.input_order != 0) from = int_at(work.matrix.input_order, column);
  for (int member = 0; member < work.count; ++member) {
    store(p.result, output_row(work, member), column,
          from < 0 ? 0 : float_at(input_of(work, member), from));
  }
}
