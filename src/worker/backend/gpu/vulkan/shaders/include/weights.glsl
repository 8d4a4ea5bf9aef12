// Reads a matrix that is packed in panels: see gpu/plan/packing.h. A unit is 16 bytes of one row,
// and a quad is four of its columns.

#include "formats.glsl"

CONSTANT_ARRAY_OF(ConstMatrices, MatrixView, 8);

const int kPanelRows = 32;
const int kChunkQuads = kChunk / 4;

#define UNITS_PER_CHUNK(format) \
  (format == kFloat32Format ? 8 : format < kFp8Format ? 4 : format < kInt4Format ? 2 : 1)

int format_of(MatrixView matrix) {
  const int encoding = matrix.encoding_and_type & 0xff;
  return encoding == 0 ? matrix.encoding_and_type >> 8 & 0xff : kFp8Format - 1 + encoding;
}

Address start_of_row(MatrixView matrix, int row) {
  return advance(matrix.values, row & -kPanelRows, int(matrix.row_bytes)) +
         uint(row & kPanelRows - 1) * 16;
}

uvec4 load_unit(Address row_start, int unit) { return ConstUnits(row_start).at[unit * kPanelRows]; }

uint byte_at(Address array, int index) {
  return ConstWords(array).at[index >> 2] >> 8 * (index & 3) & 0xffu;
}

// What turns a chunk's codes into weights.
struct Scaling {
  vec2 scales;  // Of its two halves.
  int zero;
};

Scaling load_scaling(int format, MatrixView matrix, int row, int chunk) {
  if (format < kFp8Format) return Scaling(vec2(1), 0);
  // Cards have no integer division, and this is exact for any width that a model has.
  const int group = int((chunk * kChunk + 0.5) / matrix.group_size) * matrix.rows + row;
  precise vec2 scales = vec2(float_at(matrix.scales, group));
  int zero = format == kInt8Format ? 128 : 8;
  if (format == kFp8Format) {
    scales *= 256;
  } else if (format == kMxfp4Format) {
    scales *= uintBitsToFloat(byte_at(matrix.block_scales, chunk * matrix.rows + row) << 23);
    scales *= 16384;
  } else if (format == kNvfp4Format) {
    const int first = 2 * chunk * matrix.rows + row;
    const int second = chunk * kChunk + 16 < matrix.columns ? first + matrix.rows : first;
    const uint pair = byte_at(matrix.block_scales, first) | byte_at(matrix.block_scales, second)
                                                                << 8;
    scales *= from_fp8_unscaled(pair).xy * (256 * 16384);
  } else if (matrix.zeros != 0) {
    zero = int(byte_at(matrix.zeros, group));
  }
  return Scaling(scales, zero);
}

// For a format of 8 or 4 bits: the codes of a chunk's `quad`, a byte each, from the unit with them.
uint codes_of(int format, uvec4 unit, int quad) {
  return format < kInt4Format ? unit[quad & 3] : unit[quad >> 1] >> 4 * (quad & 1) & 0x0f0f0f0fu;
}

vec4 decode_quad(int format, uvec4 unit, int quad, Scaling scaling) {
  if (format == kFloat32Format) return uintBitsToFloat(unit);
  const uvec2 pair = (quad & 1) == 0 ? unit.xy : unit.zw;
  if (format == kFloat16Format) return from_float16(pair);
  if (format == kBfloat16Format) return from_bfloat16(pair);
  uint codes = codes_of(format, unit, quad);
  const float scale = scaling.scales[quad >> 2];
  precise vec4 weights;
  if (format == kInt8Format || format == kInt4Format) {
    weights = fma(vec4(bytes_of(codes)), vec4(scale), vec4(-scaling.zero * scale));
  } else {
    // As FP8 with these bits, a 4-bit float is a 64th of its value.
    if (format != kFp8Format) codes = codes << 4 & 0x80808080u | codes << 2 & 0x1c1c1c1cu;
    weights = from_fp8_unscaled(codes) * scale;
  }
  return weights;
}
