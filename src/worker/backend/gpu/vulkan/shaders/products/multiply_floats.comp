#version 460
// A product in float32, with weights of any format.
#define ARGUMENTS ProductArguments
#include "common.glsl"
#include "lanes.glsl"

// Whether the last chunk may be short. What follows a row's last input may be anything.
layout(constant_id = 5) const bool kIsRagged = true;

void add_chunk(int chunk, int columns) {
  [[unroll]] for (int quad = 0; quad < kChunkQuads; ++quad) {
    vec4 weights[kLaneRows];
    [[unroll]] for (int r = 0; r < kLaneRows; ++r) {
      weights[r] =
          decode_quad(kFormat, units[r * kUnits + quad * kUnits / kChunkQuads], quad, scalings[r]);
    }
    const int place = chunk * kChunkQuads + quad;
    [[unroll]] for (int i = 0; i < kInputs; ++i) {
      vec4 x = ConstQuads(inputs[i]).at[kIsRagged ? min(place, columns - 1 >> 2) : place];
      if (kIsRagged) x = mix(vec4(0), x, lessThan(4 * place + ivec4(0, 1, 2, 3), ivec4(columns)));
      [[unroll]] for (int r = 0; r < kLaneRows; ++r) {
        const vec4 w = weights[r];
        precise float sum =
            fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, sums[i * kLaneRows + r]))));
        sums[i * kLaneRows + r] = sum;
      }
    }
  }
}
