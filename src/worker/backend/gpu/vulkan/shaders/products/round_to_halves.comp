#version 460
// Rounds each row to float16, scaled by the power of two that brings its largest value near the top
// of that format, and pads it with zeros to whole chunks.
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#define ARGUMENTS RoundArguments
#include "common.glsl"
#include "reduce.glsl"

ARRAY_OF(WordPairs, uvec2, 8);

vec4 load_quad(int quad) {
  if (4 * quad >= p.source.width) return vec4(0);
  const vec4 values = ConstQuads(row_at(p.source, group_y())).at[quad];
  return mix(vec4(0), values, lessThan(4 * quad + ivec4(0, 1, 2, 3), ivec4(p.source.width)));
}

void main() {
  const int quads = ceil_div(p.source.width, kChunk) * kChunk / 4;
  uvec4 largest = uvec4(0);
  for (int quad = thread_index(); quad < quads; quad += kThreads) {
    largest = max(largest, floatBitsToUint(load_quad(quad)) & 0x7fffffffu);
  }
  const uint exponent = group_max(max(max(largest.x, largest.y), max(largest.z, largest.w))) >> 23;
  const uint scale_exponent = max(exponent, 15u) - 14;
  const Address row = row_at(p.result, group_y());
  if (thread_index() == 0) Words(row).at[0] = scale_exponent << 23;
  for (int quad = thread_index(); quad < quads; quad += kThreads) {
    const f16vec4 values = f16vec4(load_quad(quad) * uintBitsToFloat(254 - scale_exponent << 23));
    WordPairs(row).at[kHalfRowHeaderWords / 2 + quad] =
        uvec2(packFloat2x16(values.xy), packFloat2x16(values.zw));
  }
}
