#pragma once

// The layer for any CPU, and the description of what every layer provides.

#include "common/base/tensors/small_floats.h"
#include "worker/backend/cpu/kernels/simd/vectors.h"

namespace relight::backend::cpu::RELIGHT_ISA {

inline constexpr int kRegisters = 16;
// The most rows that share one reading of the weights.
inline constexpr int kFloatTileRows = 2;
inline constexpr int kIntegerTileRows = 2;

// a × b + c
RELIGHT_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }

// A NaN in `b` is the result.
RELIGHT_INLINE Vec max(Vec a, Vec b) { return a > b ? a : b; }
RELIGHT_INLINE Vec min(Vec a, Vec b) { return a < b ? a : b; }

// One bit for each lane.
RELIGHT_INLINE uint32_t lanes_at_least(Vec values, Vec least) {
  uint32_t lanes = 0;
  for (int lane = 0; lane < kLanes; ++lane)
    lanes |= (values[lane] >= least[lane] ? 1U : 0U) << lane;
  return lanes;
}

RELIGHT_INLINE Vec widen_f16(Bits bits) {
  const Bits magnitude = (bits & 0x7fff) << 13;
  const Bits finite = as<Bits>(as<Vec>(magnitude) * 0x1p112F);
  const Bits value = (bits & 0x7c00) == 0x7c00 ? magnitude | 0x7f800000 : finite;
  return as<Vec>(value | (bits & 0x8000) << 16);
}

RELIGHT_INLINE Vec load_f16(const void* address) {
  return widen_f16(as<Bits>(load_widened<uint16_t>(address)));
}

// The values divided by kFp8ReadScale.
RELIGHT_INLINE Vec load_fp8(const void* address) {
  return widen_f16(as<Bits>(load_widened<int8_t>(address)) << 7 & 0xbfff);
}

RELIGHT_INLINE Bits f16_bits(Vec values) {
  Bits bits{};
  for (int lane = 0; lane < kLanes; ++lane) bits[lane] = float_to_f16(values[lane]);
  return bits;
}

// Replaces each byte, which is below 16, by that entry of `table`.
RELIGHT_INLINE Int look_up(const uint8_t (&table)[16], Int indices) {
  using Bytes = uint8_t __attribute__((vector_size(sizeof(Int))));
  auto bytes = as<Bytes>(indices);
  for (size_t i = 0; i < sizeof bytes; ++i) bytes[i] = table[bytes[i]];
  return as<Int>(bytes);
}

// Multiplies the four unsigned codes in each lane by four inputs, which fill `kParts` words.
struct ByteDot {
  using Input = int32_t;
  static constexpr int kInputLimit = 32767;
  static constexpr int kParts = 4;
  static constexpr int kCodeBias = 0;  // What `weights` subtracts from each code.

  RELIGHT_INLINE static Int weights(Int codes, int part) { return codes >> (8 * part) & 0xff; }
  RELIGHT_INLINE static Int multiply_add(Int weights, Int inputs, Int sums) {
    // Unsigned, since a NaN's code is out of range.
    return as<Int>(as<Bits>(weights) * as<Bits>(inputs) + as<Bits>(sums));
  }
};

// The same for codes below 32. It may keep a block's sums in the halves of each lane, where they
// wrap, with the first two of every four terms in the low half. It then has
//   static Int add_halves(Int sums)
using NibbleDot = ByteDot;

// A layer that multiplies pairs of int16_t faster than floats defines RELIGHT_PAIR_DOT, and has
//   Int pair_dot(Int weight_pairs, Int input_pairs, Int sums)
// If it adds them on units that cannot multiply, it defines RELIGHT_PAIR_SUM, and has
//   Int pair_sum(Int pairs, Int others)
//   Int last_two_of_four(Int lanes), which makes {c, d, 0, 0} of every {a, b, c, d}

// A layer with RELIGHT_BF16_DOT also has these:
//   Vec bf16_dot(Int weight_pairs, Int input_pairs, Vec sums)
//   void store_bf16(void* address, Vec values)
// If it has a quicker 2^x that is within 1e-4, 1 at 0 and 0 at -infinity, it defines
// RELIGHT_BF16_EXP2, and has
//   Vec exp2_for_bf16(Vec x)

}  // namespace relight::backend::cpu::RELIGHT_ISA
