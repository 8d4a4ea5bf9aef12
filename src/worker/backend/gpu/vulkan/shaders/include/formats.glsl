// Narrow floats, four at a time.

vec4 from_float16(uvec2 words) { return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y)); }

vec4 from_bfloat16(uvec2 words) {
  return uintBitsToFloat(
      uvec4(words.x << 16, words.x & 0xffff0000u, words.y << 16, words.y & 0xffff0000u));
}

// Each value over 256. The code of a NaN reads as a number.
vec4 from_fp8_unscaled(uint word) {
  const vec2 even = unpackHalf2x16(word << 8 & 0x80008000u | word << 7 & 0x3f803f80u);
  const vec2 odd = unpackHalf2x16(word & 0x80008000u | word >> 1 & 0x3f803f80u);
  return vec4(even.x, odd.x, even.y, odd.y);
}

uvec4 bytes_of(uint word) { return uvec4(word, word >> 8, word >> 16, word >> 24) & 0xffu; }

vec4 from_fp8(uint word) {
  return mix(from_fp8_unscaled(word) * 256, vec4(uintBitsToFloat(0x7fc00000u)),
             equal(bytes_of(word) & 0x7fu, uvec4(0x7f)));
}

// The exponent and mantissa of a non-negative `magnitude` in a narrower format that can hold it.
// Cards round differently in packHalf2x16, so this does not use it.
uint narrow_magnitude(float magnitude, int mantissa_bits, int bias) {
  const int dropped = 23 - mantissa_bits;
  const uint rebias = uint(127 - bias) << 23;
  const uint bits = floatBitsToUint(magnitude);
  if (bits < rebias + (1u << 23)) {
    return uint(roundEven(magnitude * uintBitsToFloat(uint(126 + bias + mantissa_bits) << 23)));
  }
  return bits - rebias + (1u << dropped - 1) - 1 + (bits >> dropped & 1u) >> dropped;
}

// To nearest, ties to even. FP8 saturates.
uint encode(int format, float value) {
  const uint bits = floatBitsToUint(value);
  const bool is_nan = bits << 1 > 0xff000000u;
  if (format == kFloat32Format) return bits;
  if (format == kBfloat16Format) return is_nan ? 0x7fc0u : bits + 0x7fffu + (bits >> 16 & 1u) >> 16;
  if (format == kFloat16Format) {
    return is_nan ? 0x7e00u : bits >> 31 << 15 | narrow_magnitude(min(abs(value), 65536), 10, 15);
  }
  return is_nan ? 0x7fu : bits >> 31 << 7 | narrow_magnitude(min(abs(value), 448), 3, 7);
}
