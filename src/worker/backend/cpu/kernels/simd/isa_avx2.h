#pragma once

// The layer for AVX2 with FMA and F16C. isa_portable.h says what each name means.

#include <immintrin.h>

#include "worker/backend/cpu/kernels/simd/vectors.h"

namespace relight::backend::cpu::RELIGHT_ISA {

inline constexpr int kRegisters = 16;
inline constexpr int kFloatTileRows = 6;
inline constexpr int kIntegerTileRows = 6;

RELIGHT_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
RELIGHT_INLINE Vec max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
RELIGHT_INLINE Vec min(Vec a, Vec b) { return _mm256_min_ps(a, b); }

RELIGHT_INLINE uint32_t lanes_at_least(Vec values, Vec least) {
  return _mm256_movemask_ps(_mm256_cmp_ps(values, least, _CMP_GE_OQ));
}

RELIGHT_INLINE Vec load_f16(const void* address) {
  return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(address)));
}

RELIGHT_INLINE Vec load_fp8(const void* address) {
  const __m128i shifted = _mm_slli_epi16(_mm_cvtepi8_epi16(_mm_loadu_si64(address)), 7);
  return _mm256_cvtph_ps(_mm_andnot_si128(_mm_set1_epi16(0x4000), shifted));
}

RELIGHT_INLINE Bits f16_bits(Vec values) {
  return as<Bits>(_mm256_cvtepu16_epi32(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT)));
}

RELIGHT_INLINE Int look_up(const uint8_t (&table)[16], Int indices) {
  const __m256i entries = _mm256_broadcastsi128_si256(load<__m128i>(table));
  return as<Int>(_mm256_shuffle_epi8(entries, as<__m256i>(indices)));
}

#define RELIGHT_PAIR_DOT

// The additions here are assembly, or GCC regroups them and runs out of registers.
RELIGHT_INLINE Int pair_dot(Int weight_pairs, Int input_pairs, Int sums) {
  const __m256i pairs = _mm256_madd_epi16(as<__m256i>(weight_pairs), as<__m256i>(input_pairs));
  asm("vpaddd %1, %0, %0" : "+x"(sums) : "x"(pairs));
  return sums;
}

// vpmaddubsw saturates on full bytes. Widening the codes takes no more instructions than working
// around that, and lets the inputs keep 16 bits.
struct ByteDot {
  using Input = int16_t;
  static constexpr int kInputLimit = 32767;
  static constexpr int kParts = 2;
  static constexpr int kCodeBias = 0;

  RELIGHT_INLINE static Int weights(Int codes, int part) {
    const Bits first_two = Bits{0, 4, 8, 12, 0, 4, 8, 12} * 0x00010001 + 0x80018000;
    return as<Int>(
        _mm256_shuffle_epi8(as<__m256i>(codes), as<__m256i>(first_two + part * 0x00020002U)));
  }
  RELIGHT_INLINE static Int multiply_add(Int weights, Int inputs, Int sums) {
    return pair_dot(weights, inputs, sums);
  }
};

// A block's sums fit the halves of a lane: 16 × 16 × 127 < 2^15.
struct NibbleDot {
  using Input = int8_t;
  static constexpr int kInputLimit = 127;
  static constexpr int kParts = 1;
  static constexpr int kCodeBias = 0;

  RELIGHT_INLINE static Int weights(Int codes, int /*part*/) { return codes; }
  RELIGHT_INLINE static Int multiply_add(Int weights, Int inputs, Int sums) {
    const __m256i pairs = _mm256_maddubs_epi16(as<__m256i>(weights), as<__m256i>(inputs));
    asm("vpaddw %1, %0, %0" : "+x"(sums) : "x"(pairs));
    return sums;
  }
  RELIGHT_INLINE static Int add_halves(Int sums) {
    return as<Int>(_mm256_madd_epi16(as<__m256i>(sums), _mm256_set1_epi16(1)));
  }
};

}  // namespace relight::backend::cpu::RELIGHT_ISA
