#pragma once

// The vector types of the instruction set being compiled. The build defines RELIGHT_ISA, its
// namespace, and RELIGHT_LANES. Arithmetic on them is the compiler's vector extension.

#include <cstddef>
#include <cstdint>
#include <cstring>

#define RELIGHT_INLINE [[gnu::always_inline]] inline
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

template <typename Narrow>
RELIGHT_INLINE void store_narrowed(Narrow* out, Bits values) {
  typedef Narrow Narrows __attribute__((vector_size(sizeof(Narrow) * kLanes)));
  store(out, __builtin_convertvector(values, Narrows));
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
