#version 460
// Kernels::normalize, with a workgroup for each row. A thread keeps to the same columns throughout,
// so it rereads only what it wrote itself.
#define ARGUMENTS NormalizeArguments
#include "common.glsl"
#include "reduce.glsl"

ARRAY_OF(Quads, vec4, 16);

// The last quad of a row may reach into its padding.
vec4 within_row(vec4 values, int quad) {
  return mix(vec4(0), values, lessThan(4 * quad + ivec4(0, 1, 2, 3), ivec4(p.source.width)));
}

Address adapted(Address vector, Address table) {
  const int adapter = table != 0 ? int_at(p.adapters, group_y()) : -1;
  const Address other = adapter >= 0 ? ConstAddresses(table).at[adapter] : 0;
  return other != 0 ? other : vector;
}

void main() {
  const int width = p.source.width;
  const int quads = ceil_div(width, 4);
  Quads branch = Quads(row_at(p.source, group_y()));
  Quads stream = p.residual.data != 0 ? Quads(row_at(p.residual, group_y())) : branch;
  const bool subtracts_mean = p.norm.size < 0;

  float sum = 0;
  for (int quad = thread_index(); quad < quads; quad += kThreads) {
    vec4 values = branch.at[quad];
    if (p.residual.data != 0) {
      values = (stream.at[quad] + values * p.branch_scale) * p.sum_scale;
      stream.at[quad] = values;
    }
    values = within_row(values, quad);
    sum += dot(values, subtracts_mean ? vec4(1) : values);
  }
  sum = group_sum(sum);
  const float mean = subtracts_mean ? sum / width : 0;
  if (subtracts_mean) {
    sum = 0;
    for (int quad = thread_index(); quad < quads; quad += kThreads) {
      const vec4 values = within_row(stream.at[quad] - mean, quad);
      sum += dot(values, values);
    }
    sum = group_sum(sum);
  }

  const float factor = inversesqrt(sum / width + p.norm.epsilon);
  const Address scale = adapted(p.norm.scale, p.adapted_scales);
  const Address bias = adapted(p.norm.bias, p.adapted_biases);
  for (int quad = thread_index(); quad < quads; quad += kThreads) {
    vec4 values = (stream.at[quad] - mean) * factor;
    if (scale != 0) values *= ConstQuads(scale).at[quad];
    if (bias != 0) values += ConstQuads(bias).at[quad];
    Quads(row_at(p.result, group_y())).at[quad] = values;
    if (p.normalizes_residual != 0) stream.at[quad] = values;
  }
}
