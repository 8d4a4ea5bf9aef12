#pragma once

// A latent head is cached once, laid out as keys are. Summing it as values needs it the other way
// round, so each tile is transposed as it is read. All the queries of a bundle share that cost.

#include "worker/backend/cpu/kernels/layout.h"
#include "worker/backend/cpu/kernels/simd/simd.h"

namespace relight::backend::cpu::RELIGHT_ISA {

template <int kHalf, typename T, int... kPlace>
RELIGHT_INLINE T zip(T a, T b, std::integer_sequence<int, kPlace...>) {
  constexpr int kCount = sizeof...(kPlace);
  return __builtin_shufflevector(a, b, (kHalf * kCount / 2 + kPlace / 2 + kPlace % 2 * kCount)...);
}

template <typename T, int kCount>
RELIGHT_INLINE void transpose(T (&rows)[kCount]) {
  RELIGHT_UNROLL
  for (int round = 1; round < kCount; round *= 2) {
    T zipped[kCount];
    RELIGHT_UNROLL
    for (int i = 0; i < kCount / 2; ++i) {
      constexpr std::make_integer_sequence<int, kCount> kPlaces;
      zipped[2 * i] = zip<0>(rows[i], rows[kCount / 2 + i], kPlaces);
      zipped[2 * i + 1] = zip<1>(rows[i], rows[kCount / 2 + i], kPlaces);
    }
    RELIGHT_UNROLL
    for (int i = 0; i < kCount; ++i) rows[i] = zipped[i];
  }
}

// Transposes each run of four 16-bit numbers as a square: two of a key's for each of two slots.
template <typename T, int... kPlace>
RELIGHT_INLINE T transpose_squares(T squares, std::integer_sequence<int, kPlace...>) {
  typedef uint16_t Halves __attribute__((vector_size(sizeof(T))));
  const auto halves = as<Halves>(squares);
  return as<T>(__builtin_shufflevector(halves, halves,
                                       (kPlace / 4 * 4 + kPlace % 2 * 2 + kPlace / 2 % 2)...));
}

// Writes a block of a page's keys as the values of a page whose head is that block.
template <Format kFormat>
RELIGHT_INLINE void unfold(const std::byte* keys, std::byte* values) {
  constexpr int kDepth = lane_depth(kFormat);
  // What moves as one: kDepth numbers of each of kDepth slots.
  constexpr int kSquareBytes = kDepth * lane_bytes(kFormat);
  using Square = std::conditional_t<
      kSquareBytes == 8, uint64_t,
      std::conditional_t<kSquareBytes == 4, uint32_t,
                         std::conditional_t<kSquareBytes == 2, uint16_t, uint8_t>>>;
  constexpr int kAcross = kPageSlots / kDepth;
  constexpr int kCount =
      sizeof(Vec) / kSquareBytes < kAcross ? sizeof(Vec) / kSquareBytes : kAcross;
  typedef Square Squares __attribute__((vector_size(kCount * kSquareBytes)));

  constexpr ptrdiff_t kDown = kBlockDepth / kDepth;
  for (ptrdiff_t first = 0; first < kDown; first += kCount) {
    for (ptrdiff_t slot = 0; slot < kAcross; slot += kCount) {
      Squares rows[kCount];
      RELIGHT_UNROLL
      for (int i = 0; i < kCount; ++i) {
        rows[i] = load<Squares>(keys + ((first + i) * kAcross + slot) * kSquareBytes);
        if constexpr (kDepth == 2) {
          rows[i] = transpose_squares(rows[i], std::make_integer_sequence<int, 4 * kCount>());
        }
      }
      transpose(rows);
      RELIGHT_UNROLL
      for (int i = 0; i < kCount; ++i) {
        store(values + ((slot + i) * kDown + first) * kSquareBytes, rows[i]);
      }
    }
  }
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
