#version 460
// Rounds each chunk of each row to signed bytes, with a scale of its own. A thread takes a chunk.
#define ARGUMENTS RoundArguments
#include "common.glsl"

void main() {
  const int chunk = own_column();
  if (chunk * kChunk >= p.source.width) return;
  vec4 values[kChunk / 4];
  uvec4 largest = uvec4(0);
  [[unroll]] for (int i = 0; i < kChunk / 4; ++i) {
    const int quad = chunk * kChunk / 4 + i;
    values[i] =
        mix(vec4(0), ConstQuads(row_at(p.source, group_y())).at[min(quad, p.source.width - 1 >> 2)],
            lessThan(4 * quad + ivec4(0, 1, 2, 3), ivec4(p.source.width)));
    largest = max(largest, floatBitsToUint(values[i]) & 0x7fffffffu);
  }
  // As bits a NaN is the largest of all, so it becomes the scale.
  const float scale =
      uintBitsToFloat(max(max(largest.x, largest.y), max(largest.z, largest.w))) / 127;
  const float factor = scale > 1e-37 ? 1 / scale : 0;
  Words words = Words(advance(row_at(p.result, group_y()), chunk, 4 * kRoundedChunkWords));
  int sum = 0;
  [[unroll]] for (int i = 0; i < kChunk / 4; ++i) {
    const ivec4 codes = ivec4(roundEven(values[i] * factor));
    sum += codes.x + codes.y + codes.z + codes.w;
    const uvec4 bytes = uvec4(codes) & 0xffu;
    words.at[i] = bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
  }
  words.at[kChunk / 4] = floatBitsToUint(scale);
  words.at[kChunk / 4 + 1] = uint(sum);
}
