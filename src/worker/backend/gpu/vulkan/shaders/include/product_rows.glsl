// Which rows of the matrix a workgroup takes, and what becomes of their sums. It takes `kTileRows`
// of them. If it gates, the second half of those are the first half's ups.

#include "activation.glsl"

int halves() { return p.activation.gated; }  // As a shift.
int tile_outputs() { return kTileRows >> halves(); }
int outputs_of(Work work) { return work.matrix.rows >> halves(); }

bool is_idle(Work work) {
  return work.count <= 0 || column_tile() * tile_outputs() >= outputs_of(work);
}

// Places past the matrix's end repeat its last row.
int matrix_row(Work work, int place) {
  const int up = place < tile_outputs() ? 0 : outputs_of(work);
  return min(column_tile() * tile_outputs() + (place & tile_outputs() - 1) + up,
             work.matrix.rows - 1);
}

// `sums` are of the place, and of its up.
void finish(Work work, int member, int place, vec2 sums) {
  const int column = column_tile() * tile_outputs() + place;
  if (column >= outputs_of(work) || member >= work.count) return;
  precise vec2 values = sums * work.matrix.gain;
  if (work.matrix.bias != 0) {
    values += vec2(float_at(work.matrix.bias, column),
                   float_at(work.matrix.bias, column + halves() * outputs_of(work)));
  }
  Floats row = Floats(row_at(p.result, output_row(work, member)));
  const int to = work.matrix.output_order != 0 ? int_at(work.matrix.output_order, column) : column;
  if (p.accumulates != 0) values.x += row.at[to];
  row.at[to] = activate(p.activation, values.x, values.y);
}
