#pragma once

// A latent head is cached once, laid out as keys are. Summing it as values needs it the other way
// round, so each tile is transposed as it is read. All the queries of a bundle share that cost.

#include "worker/backend/cpu/kernels/layout.h"
#include "worker/backend/cpu/kernels/simd.h"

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
template <typename T>
RELIGHT_INLINE T transpose_squares(T squares) {
  const T differences = (squares ^ squares >> 16) & 0xffff0000;
  return squares ^ differences ^ differences << 16;
}

// Writes the first `size` numbers of a page's keys as a page's values, and fetches `next`
// meanwhile.
template <Format kFormat>
void unfold(const std::byte* keys, int size, std::byte* values, const std::byte* next) {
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

  const ptrdiff_t down = size / kDepth;
  for (ptrdiff_t first = 0; first < down; first += kCount) {
    for (ptrdiff_t slot = 0; slot < kAcross; slot += kCount) {
      Squares rows[kCount];
      RELIGHT_UNROLL
      for (int i = 0; i < kCount; ++i) {
        const ptrdiff_t offset = ((first + i) * kAcross + slot) * kSquareBytes;
        if (slot == 0) __builtin_prefetch(next + offset, 0, 2);
        rows[i] = load<Squares>(keys + offset);
        if constexpr (kDepth == 2) rows[i] = transpose_squares(rows[i]);
      }
      transpose(rows);
      RELIGHT_UNROLL
      for (int i = 0; i < kCount; ++i) {
        store(values + ((slot + i) * down + first) * kSquareBytes, rows[i]);
      }
    }
  }
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
