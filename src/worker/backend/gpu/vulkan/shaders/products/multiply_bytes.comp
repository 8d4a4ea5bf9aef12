#version 460
// A product of integer weights and the inputs that round_to_bytes made, by integer dot products.
#extension GL_EXT_integer_dot_product : require
#define ARGUMENTS ProductArguments
#include "common.glsl"
#include "lanes.glsl"

// Not every card multiplies unsigned by signed bytes quickly.
const int kRecentring = kFormat == kInt8Format ? 128 : 0;

void add_chunk(int chunk, int columns) {
  int codes[kLaneRows * kChunkQuads];
  [[unroll]] for (int r = 0; r < kLaneRows; ++r) {
    [[unroll]] for (int quad = 0; quad < kChunkQuads; ++quad) {
      const uvec4 unit = units[r * kUnits + quad * kUnits / kChunkQuads];
      codes[r * kChunkQuads + quad] =
          int(codes_of(kFormat, unit, quad) ^ kRecentring * 0x01010101u);
    }
  }
  const int first = chunk * (kRoundedChunkWords / 4);
  [[unroll]] for (int i = 0; i < kInputs; ++i) {
    const ivec4 low = ivec4(ConstUnits(inputs[i]).at[first]);
    const ivec4 high = ivec4(ConstUnits(inputs[i]).at[first + 1]);
    const uvec2 scale_and_sum = ConstUnits(inputs[i]).at[first + 2].xy;
    [[unroll]] for (int r = 0; r < kLaneRows; ++r) {
      int total = (kRecentring - scalings[r].zero) * int(scale_and_sum.y);
      [[unroll]] for (int quad = 0; quad < kChunkQuads; ++quad) {
        total += dotPacked4x8EXT(codes[r * kChunkQuads + quad],
                                 quad < 4 ? low[quad & 3] : high[quad & 3]);
      }
      precise float sum = fma(float(total), scalings[r].scales.x * uintBitsToFloat(scale_and_sum.x),
                              sums[i * kLaneRows + r]);
      sums[i * kLaneRows + r] = sum;
    }
  }
}
