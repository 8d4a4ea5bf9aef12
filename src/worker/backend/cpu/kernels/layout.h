#pragma once

// How weights and KV lie in memory, on every instruction set. Both put neighbouring outputs in
// neighbouring vector lanes, so that each sum is made in one lane, in ascending order.

#include <cstddef>
#include <cstdint>

namespace relight::backend::cpu {

// The first five can also be the format of a KV cache. kFixed16 stands in for the 16-bit floats
// where that is faster: see fixed_point.h. So does kCrossed32 for wide F32 matrices.
enum class Format : uint8_t {
  kF32,
  kF16,
  kBF16,
  kFp8,
  kFixed16,
  kCrossed32,
  kInt8,
  kInt4,
  kMxfp4,
  kNvfp4,
  kLean4,
  kLean5
};
inline constexpr int kFormats = 12;
inline constexpr int kKvFormats = 5;

constexpr int bits_per_value(Format format) {
  constexpr int kBits[kFormats] = {32, 16, 16, 8, 16, 32, 8, 4, 4, 4, 4, 5};
  return kBits[static_cast<int>(format)];
}

// How many consecutive terms of a sum lie together in one lane: what a dot-product instruction
// takes at once. Of a 4-bit format's eight, the first four are the low halves of the lane's bytes.
constexpr int lane_depth(Format format) {
  constexpr int kDepths[kFormats] = {1, 1, 2, 1, 2, 1, 4, 8, 8, 8, 8, 8};
  return kDepths[static_cast<int>(format)];
}

constexpr int lane_bytes(Format format) {
  return format == Format::kLean5 ? 4 : bits_per_value(format) * lane_depth(format) / 8;
}

// Whether it is multiplied in integers. FP4 is: twice each of its values is whole.
constexpr bool is_integer(Format format) { return format >= Format::kInt8; }
constexpr bool is_fp4(Format format) {
  return format == Format::kMxfp4 || format == Format::kNvfp4;
}
constexpr bool is_lean(Format format) { return format >= Format::kLean4; }
constexpr bool has_byte_scales(Format format) { return format >= Format::kMxfp4; }

// The code that stands for zero in an integer format without zero points.
constexpr int middle_code(Format format) {
  return is_fp4(format) ? 12 : 1 << (bits_per_value(format) - 1);
}

// The integer code of each FP4 value: twice the value, plus the middle code.
inline constexpr uint8_t kFp4Codes[16] = {12, 13, 14, 15, 16, 18, 20, 24,
                                          12, 11, 10, 9,  8,  6,  4,  0};

// The kernels read FP8 through the F16 conversion, whose exponent bias is larger by 8.
inline constexpr float kFp8ReadScale = 256;

// A matrix is a run of panels, each of which makes kPanelWidth outputs and is read from start to
// end. A panel is a run of groups; a group is a header and then its blocks; and a block is
// [kBlockDepth / lane_depth][kPanelWidth] lanes. For each output, a header holds:
//   integers  an F16 scale, relative to the output's own; then, if there are any, F16 zero points
//   FP8       an F32 factor that takes the sum so far from the last group's scale to this one's
//   FP4, lean [2][kPanelWidth] bytes: the stored scales of the group's two halves
//   crossed   an F32: the sum of its crossed pairs' products, each with its crossing_sign
//   others    nothing
// A block of kLean5 is one of kLean4, and then one more lane for each output: bit i of its byte j
// is the fifth bit of term 4i + j.
inline constexpr int kPanelWidth = 32;
inline constexpr int kBlockDepth = 32;

// In kCrossed32, which terms of a block are crossed with the next, and how: see crossed_floats.cpp.
inline constexpr int kCrossedTerms = 30;
constexpr float crossing_sign(int term) {
  return term >= kCrossedTerms || term % 3 != 0 ? 0 : term % 6 == 0 ? 1 : -1;
}
// What is left of a float under these is a power of two, by which others divide exactly.
inline constexpr uint32_t kExponentBits = 0x7f800000;

// How many terms share a scale that is a byte. Two such runs make a group, whose header is one
// cache line.
constexpr int run_depth(Format format) { return format == Format::kNvfp4 ? 16 : kBlockDepth; }

constexpr size_t block_bytes(Format format) {
  return size_t{kPanelWidth} * kBlockDepth * bits_per_value(format) / 8;
}

struct PanelShape {
  int32_t blocks = 0;
  int32_t blocks_per_group = 0;
  int32_t header_bytes = 0;
  bool has_zero_points = false;
  size_t bytes = 0;
};

// A page holds kPageSlots positions of one KV head, whose size is padded to whole blocks:
//   keys    [padded size / lane_depth][kPageSlots] lanes
//   values  [kPageSlots / lane_depth][padded size] lanes, unless the head is latent
//   for kFixed16, PageScales
inline constexpr int kPageSlots = 16;

struct PageScales {
  float keys[kPageSlots];
  float values[kPageSlots];
};

// Of a page's keys, and also of its values.
constexpr size_t key_bytes(Format format, int padded_size) {
  return size_t{kPageSlots} * padded_size * bits_per_value(format) / 8;
}

// Attention takes a softmax over each tile of this many positions, counted from position 0, and
// merges the tiles in order.
inline constexpr int kKeyTile = 256;

}  // namespace relight::backend::cpu
