#pragma once

// The layer for NEON with the dot-product extension; with RELIGHT_BF16_DOT, also for BF16.
// isa_portable.h says what each name means.

#include <arm_neon.h>

#include "worker/backend/cpu/kernels/simd/vectors.h"

namespace relight::backend::cpu::RELIGHT_ISA {

inline constexpr int kRegisters = 32;
inline constexpr int kFloatTileRows = 6;
inline constexpr int kIntegerTileRows = 5;

RELIGHT_INLINE Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
RELIGHT_INLINE Vec max(Vec a, Vec b) { return vmaxq_f32(a, b); }
RELIGHT_INLINE Vec min(Vec a, Vec b) { return vminq_f32(a, b); }

RELIGHT_INLINE uint32_t lanes_at_least(Vec values, Vec least) {
  return vaddvq_u32(vcgeq_f32(values, least) & uint32x4_t{1, 2, 4, 8});
}

RELIGHT_INLINE Vec load_f16(const void* address) {
  return vcvt_f32_f16(load<float16x4_t>(address));
}

RELIGHT_INLINE Vec load_fp8(const void* address) {
  const int8x8_t bytes = vreinterpret_s8_u32(vdup_n_u32(load<uint32_t>(address)));
  const int16x4_t shifted = vget_low_s16(vshll_n_s8(bytes, 7));
  return vcvt_f32_f16(vreinterpret_f16_s16(vbic_s16(shifted, vdup_n_s16(0x4000))));
}

RELIGHT_INLINE Bits f16_bits(Vec values) {
  return vmovl_u16(vreinterpret_u16_f16(vcvt_f16_f32(values)));
}

RELIGHT_INLINE Int look_up(const uint8_t (&table)[16], Int indices) {
  return as<Int>(vqtbl1q_u8(vld1q_u8(table), as<uint8x16_t>(indices)));
}

#ifdef RELIGHT_BF16_DOT

RELIGHT_INLINE Vec bf16_dot(Int weight_pairs, Int input_pairs, Vec sums) {
  return vbfdotq_f32(sums, vreinterpretq_bf16_s32(weight_pairs),
                     vreinterpretq_bf16_s32(input_pairs));
}

RELIGHT_INLINE void store_bf16(void* address, Vec values) {
  store(address, vreinterpret_u16_bf16(vcvt_bf16_f32(values)));
}

#endif

// SDOT takes signed bytes on both sides, as codes below 32 already are.
template <int kBias>
struct SignedDot {
  using Input = int8_t;
  static constexpr int kInputLimit = 127;
  static constexpr int kParts = 1;
  static constexpr int kCodeBias = kBias;

  RELIGHT_INLINE static Int weights(Int codes, int /*part*/) {
    return as<Int>(as<Bits>(codes) ^ kBias * 0x01010101U);
  }
  RELIGHT_INLINE static Int multiply_add(Int weights, Int inputs, Int sums) {
    return vdotq_s32(sums, vreinterpretq_s8_s32(weights), vreinterpretq_s8_s32(inputs));
  }
};

using ByteDot = SignedDot<128>;
using NibbleDot = SignedDot<0>;

}  // namespace relight::backend::cpu::RELIGHT_ISA
