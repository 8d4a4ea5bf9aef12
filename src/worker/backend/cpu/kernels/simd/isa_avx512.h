#pragma once

// The layer for AVX-512 F, BW, DQ and VL; also with VNNI, and with RELIGHT_BF16_DOT.
// isa_portable.h says what each name means.

#include <immintrin.h>

#include "worker/backend/cpu/kernels/simd/vectors.h"

namespace relight::backend::cpu::RELIGHT_ISA {

inline constexpr int kRegisters = 32;
inline constexpr int kFloatTileRows = 12;
#ifdef RELIGHT_BF16_DOT
// Zen 4 takes two cycles to store a vector, and is faster with the running sums in registers.
inline constexpr int kIntegerTileRows = 6;
#else
inline constexpr int kIntegerTileRows = 12;
#endif

RELIGHT_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
RELIGHT_INLINE Vec max(Vec a, Vec b) { return _mm512_max_ps(a, b); }
RELIGHT_INLINE Vec min(Vec a, Vec b) { return _mm512_min_ps(a, b); }

RELIGHT_INLINE uint32_t lanes_at_least(Vec values, Vec least) {
  return _mm512_cmp_ps_mask(values, least, _CMP_GE_OQ);
}

RELIGHT_INLINE Vec load_f16(const void* address) {
  return _mm512_cvtph_ps(_mm256_loadu_si256(static_cast<const __m256i*>(address)));
}

RELIGHT_INLINE Vec load_fp8(const void* address) {
  const __m128i bytes = _mm_loadu_si128(static_cast<const __m128i*>(address));
  const __m256i shifted = _mm256_slli_epi16(_mm256_cvtepi8_epi16(bytes), 7);
  return _mm512_cvtph_ps(_mm256_andnot_si256(_mm256_set1_epi16(0x4000), shifted));
}

RELIGHT_INLINE Bits f16_bits(Vec values) {
  return as<Bits>(_mm512_cvtepu16_epi32(_mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)));
}

RELIGHT_INLINE Int look_up(const uint8_t (&table)[16], Int indices) {
  const __m512i entries = _mm512_broadcast_i32x4(load<__m128i>(table));
  return as<Int>(_mm512_shuffle_epi8(entries, as<__m512i>(indices)));
}

#ifdef RELIGHT_BF16_DOT

RELIGHT_INLINE Vec bf16_dot(Int weight_pairs, Int input_pairs, Vec sums) {
  return _mm512_dpbf16_ps(sums, as<__m512bh>(weight_pairs), as<__m512bh>(input_pairs));
}

RELIGHT_INLINE void store_bf16(void* address, Vec values) {
  store(address, _mm512_cvtneps_pbh(values));
}

#define RELIGHT_BF16_EXP2

RELIGHT_INLINE Vec exp2_for_bf16(Vec x) {
  const Vec fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
  Vec power = fma(splat(0.0770670F), fraction, splat(0.2276450F));
  power = fma(power, fraction, splat(0.6951168F));
  return _mm512_scalef_ps(fma(power, fraction, splat(1)), x);
}

#endif

#ifdef __AVX512VNNI__

#define RELIGHT_PAIR_DOT

RELIGHT_INLINE Int pair_dot(Int weight_pairs, Int input_pairs, Int sums) {
  return as<Int>(
      _mm512_dpwssd_epi32(as<__m512i>(sums), as<__m512i>(weight_pairs), as<__m512i>(input_pairs)));
}

#ifdef RELIGHT_BF16_DOT

// This is the path for Zen 4 and later, which add on four units and multiply on two of them.
#define RELIGHT_PAIR_SUM

RELIGHT_INLINE Int pair_sum(Int pairs, Int others) {
  return as<Int>(_mm512_add_epi16(as<__m512i>(pairs), as<__m512i>(others)));
}

RELIGHT_INLINE Int last_two_of_four(Int lanes) {
  return as<Int>(_mm512_bsrli_epi128(as<__m512i>(lanes), 8));
}

#endif

struct ByteDot {
  using Input = int8_t;
  static constexpr int kInputLimit = 127;
  static constexpr int kParts = 1;
  static constexpr int kCodeBias = 0;

  RELIGHT_INLINE static Int weights(Int codes, int /*part*/) { return codes; }
  RELIGHT_INLINE static Int multiply_add(Int weights, Int inputs, Int sums) {
    return as<Int>(
        _mm512_dpbusd_epi32(as<__m512i>(sums), as<__m512i>(weights), as<__m512i>(inputs)));
  }
};

using NibbleDot = ByteDot;

#else

// Both work as in isa_avx2.h.

struct ByteDot {
  using Input = int16_t;
  static constexpr int kInputLimit = 32767;
  static constexpr int kParts = 2;
  static constexpr int kCodeBias = 0;

  RELIGHT_INLINE static Int weights(Int codes, int part) {
    const Bits first_two =
        Bits{0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12} * 0x00010001 + 0x80018000;
    return as<Int>(
        _mm512_shuffle_epi8(as<__m512i>(codes), as<__m512i>(first_two + part * 0x00020002U)));
  }
  RELIGHT_INLINE static Int multiply_add(Int weights, Int inputs, Int sums) {
    const __m512i pairs = _mm512_madd_epi16(as<__m512i>(weights), as<__m512i>(inputs));
    asm("vpaddd %1, %0, %0" : "+v"(sums) : "v"(pairs));
    return sums;
  }
};

struct NibbleDot {
  using Input = int8_t;
  static constexpr int kInputLimit = 127;
  static constexpr int kParts = 1;
  static constexpr int kCodeBias = 0;

  RELIGHT_INLINE static Int weights(Int codes, int /*part*/) { return codes; }
  RELIGHT_INLINE static Int multiply_add(Int weights, Int inputs, Int sums) {
    const __m512i pairs = _mm512_maddubs_epi16(as<__m512i>(weights), as<__m512i>(inputs));
    asm("vpaddw %1, %0, %0" : "+v"(sums) : "v"(pairs));
    return sums;
  }
  RELIGHT_INLINE static Int add_halves(Int sums) {
    return as<Int>(_mm512_madd_epi16(as<__m512i>(sums), _mm512_set1_epi16(1)));
  }
};

#endif

}  // namespace relight::backend::cpu::RELIGHT_ISA
