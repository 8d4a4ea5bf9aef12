#version 460
// Reads a row of a table for each row of the step, with a thread for each quad.
#define ARGUMENTS LookupArguments
#include "common.glsl"
#include "weights.glsl"

ARRAY_OF(Quads, vec4, 16);

// The row that stands in for `index`, or -1.
int find_replacement(MatrixView replacement, int index) {
  for (int low = 0, high = replacement.rows; low < high;) {
    const int middle = (low + high) / 2;
    const int found = int_at(replacement.output_order, middle);
    if (found == index) return middle;
    if (found < index) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return -1;
}

void main() {
  const int row = group_y();
  const int quad = own_column();
  int index = int_at(p.indices, row);
  if (index < 0) index = int_at(p.last_tokens, ~index);
  index -= p.first_index;

  MatrixView table = p.table;
  const int adapter = p.adapters != 0 ? int_at(p.adapters, row) : -1;
  if (p.adapter_tables != 0) {
    if (adapter < 0) return;
    table = ConstMatrices(p.adapter_tables).at[adapter];
  } else if (p.replacements != 0 && adapter >= 0) {
    const MatrixView replacement = ConstMatrices(p.replacements).at[adapter];
    const int found = find_replacement(replacement, index);
    if (found >= 0) {
      table = replacement;
      index = found;
    }
  }
  if (4 * quad >= table.columns) return;

  vec4 values = vec4(0);
  if (index >= 0 && index < table.rows) {
    const int format = format_of(table);
    const uvec4 unit =
        load_unit(start_of_row(table, index), quad * UNITS_PER_CHUNK(format) / kChunkQuads);
    const Scaling scaling = load_scaling(format, table, index, quad / kChunkQuads);
    values = decode_quad(format, unit, quad % kChunkQuads, scaling) * p.scale;
  }
  Quads result = Quads(row_at(p.result, row));
  if (p.accumulates != 0) values += result.at[quad];
  if (p.residual.data != 0) Quads(row_at(p.residual, row)).at[quad] = vec4(0);
  result.at[quad] = values;
}
