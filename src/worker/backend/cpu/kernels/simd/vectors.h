#pragma once

// The vector types of the instruction set being compiled. The build defines RELIGHT_ISA, its
// namespace, and RELIGHT_LANES. Arithmetic on them is the compiler's vector extension.

#include <cstddef>
#include <cstdint>
#include <cstring>

#if RELIGHT_LANES == 8
#include <immintrin.h>
#endif

#define RELIGHT_INLINE [[gnu::always_inline]] inline
// The same for a lambda, after its parameters.
#define RELIGHT_INLINED __attribute__((always_inline))
// For loops over registers.
#define RELIGHT_UNROLL _Pragma("GCC unroll 16")

namespace relight::backend::cpu::RELIGHT_ISA {

inline constexpr int kLanes = RELIGHT_LANES;

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Int = int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));

template <typename To, typename From>
RELIGHT_INLINE To as(From from) {
  return __builtin_bit_cast(To, from);
}

template <typename T = Vec>
RELIGHT_INLINE T load(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <typename T>
RELIGHT_INLINE void store(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

RELIGHT_INLINE Vec splat(float value) { return value - Vec{}; }

// Makes the compiler hold `value` in a register here, and forget what it knows of it.
template <typename T>
RELIGHT_INLINE void keep_in_register([[maybe_unused]] T& value) {
#if defined(__aarch64__)
  asm volatile("" : "+w"(value));
#elif defined(__x86_64__) && (RELIGHT_LANES < 16 || defined(__AVX512F__))
  asm volatile("" : "+v"(value));
#endif
}

// Loads kLanes narrow integers, extending each as its type says.
template <typename Narrow>
RELIGHT_INLINE Int load_widened(const void* address) {
  typedef Narrow Narrows __attribute__((vector_size(sizeof(Narrow) * kLanes)));
  return __builtin_convertvector(load<Narrows>(address), Int);
}

// Stores the low part of each lane.
template <typename Narrow>
RELIGHT_INLINE void store_narrowed(Narrow* out, Bits values) {
#if RELIGHT_LANES == 8
  // GCC would convert these one by one.
  if constexpr (sizeof(Narrow) < 4) {
    constexpr int64_t kLowParts = sizeof(Narrow) == 1 ? 0x0c080400 : 0x0d0c090805040100;
    const __m256i packed = _mm256_shuffle_epi8(as<__m256i>(values), _mm256_set1_epi64x(kLowParts));
    const __m128i low = _mm256_castsi256_si128(packed);
    const __m128i high = _mm256_extracti128_si256(packed, 1);
    if constexpr (sizeof(Narrow) == 1) return _mm_storeu_si64(out, _mm_unpacklo_epi32(low, high));
    return store(out, _mm_unpacklo_epi64(low, high));
  }
#endif
  typedef Narrow Narrows __attribute__((vector_size(sizeof(Narrow) * kLanes)));
  store(out, __builtin_convertvector(values, Narrows));
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
