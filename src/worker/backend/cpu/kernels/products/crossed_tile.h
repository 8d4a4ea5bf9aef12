#pragma once

// Winograd's inner product (1968), which trades a multiplication for two additions:
//
//   x·w + y·v = (x + v)(y + w) - x·y - w·v
//
// The last two terms belong to a row alone and to an output alone, so they cost little. Where some
// units can add but not multiply, a tile that crosses most of its rows keeps them all busy. The
// integers are exact, so a row's sums are the same whether it is crossed or not.

#include "worker/backend/cpu/kernels/products/inputs.h"
#include "worker/backend/cpu/kernels/simd/tile.h"

#ifdef RELIGHT_PAIR_SUM

namespace relight::backend::cpu::RELIGHT_ISA {

// With fewer, the weights' own products cost as much as is saved.
inline constexpr int kLeastCrossedRows = 4;

// Of every four terms, the first two are x·w and the others y·v.
template <int kRows>
struct CrossedTile : Tile<Format::kFixed16, kRows> {
  using Inputs = InputBlock<Format::kFixed16>;
  static constexpr int kDepth = 4;

  RELIGHT_INLINE explicit CrossedTile(const Inputs* first_of_segment) {
    this->for_each([&](Int& sum, int row, int) {
      if (is_crossed(row)) sum = Int{} + first_of_segment[row].crossed_start;
    });
  }

  // Adds kDepth terms, from k. It calls `fetch` once for each cache line of weights, at even
  // intervals.
  RELIGHT_INLINE void step(const std::byte* lanes, const Inputs* inputs, int k, auto fetch) {
    Int w[kVectors];
    Int v[kVectors];
    RELIGHT_UNROLL
    for (ptrdiff_t i = 0; i < kVectors; ++i) {
      w[i] = load<Int>(lanes + i * sizeof(Int));
      v[i] = load<Int>(lanes + (kVectors + i) * sizeof(Int));
      weight_products_[i] = pair_dot(w[i], v[i], weight_products_[i]);
    }
    RELIGHT_UNROLL
    for (int row = 0; row < kRows; ++row) {
      if (row * kLinesRead / kRows != (row + 1) * kLinesRead / kRows) {
        fetch();
        asm volatile("" ::: "memory");  // Or the compiler would bunch them together.
      }
      const Int x = Int{} + load<int32_t>(&inputs[row].values[k]);
      const Int y = Int{} + load<int32_t>(&inputs[row].values[k + 2]);
      RELIGHT_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        Int& sum = this->sums[row][i];
        sum = is_crossed(row) ? pair_dot(pair_sum(x, v[i]), pair_sum(y, w[i]), sum)
                              : pair_dot(v[i], y, pair_dot(w[i], x, sum));
      }
    }
  }

  // The sums may wrap until then.
  RELIGHT_INLINE void finish() {
    this->for_each([&](Int& sum, int row, int vector) {
      if (is_crossed(row)) sum = as<Int>(as<Bits>(sum) - as<Bits>(weight_products_[vector]));
    });
  }

 private:
  static constexpr int kVectors = kPanelWidth / kLanes;
  static constexpr int kLinesRead = kDepth * kPanelWidth * 2 / kCacheLine;
  static_assert(tile_vectors(kRows) == kVectors && kRows >= kLinesRead);

  // Two rows in three, which loads two multipliers and two more adders evenly.
  static constexpr bool is_crossed(int row) { return row % 3 != 1; }

  Int weight_products_[kVectors]{};
};

}  // namespace relight::backend::cpu::RELIGHT_ISA

#endif
