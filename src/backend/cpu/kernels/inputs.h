#pragma once

// A row's inputs as a format's arithmetic takes them, in blocks of kBlockDepth.

#include "backend/cpu/kernels/tile.h"

namespace relight::backend::cpu::RELIGHT_ISA {

inline constexpr int kBlockVectors = kBlockDepth / kLanes;

template <Format kFormat>
struct InputBlock {
  using Math = Arithmetic<kFormat>;

  typename Math::Input values[kBlockDepth];

  RELIGHT_INLINE void assign(const Vec (&inputs)[kBlockVectors]) {
    RELIGHT_UNROLL
    for (int i = 0; i < kBlockVectors; ++i) Math::store_inputs(&values[i * kLanes], inputs[i]);
  }
};

// Integer weights get integer inputs. A scale for each block keeps an outlier from blurring more
// than its neighbours, and depends on nothing outside the row.
template <Format kFormat>
  requires(is_integer(kFormat))
struct InputBlock<kFormat> {
  using Math = Arithmetic<kFormat>;

  typename Math::Input values[kBlockDepth];
  float scale;
  float minus_sum;  // Times a zero point, this corrects a sum of raw codes.
  int32_t offset;   // That correction for the middle code.

  RELIGHT_INLINE void assign(const Vec (&inputs)[kBlockVectors]) {
    // As integers a NaN is the largest, so it reaches the scale and from there the outputs.
    const auto larger = [](Int a, Int b) { return a > b ? a : b; };
    Int magnitudes{};
    RELIGHT_UNROLL
    for (const Vec& input : inputs) magnitudes = larger(magnitudes, as<Int>(abs(input)));
    const auto largest = as<float>(reduce(magnitudes, larger));
    const float inverse = largest > 1e-30F ? Math::kInputLimit / largest : 0;

    int32_t codes[kBlockDepth];
    Bits sums{};
    RELIGHT_UNROLL
    for (int i = 0; i < kBlockVectors; ++i) {
      const Bits rounded =
          as<Bits>(fma(inputs[i], splat(inverse), splat(kRounder))) - as<uint32_t>(kRounder);
      store(&codes[i * kLanes], rounded);
      sums += rounded;
    }
    for (int i = 0; i < kBlockDepth; ++i) values[i] = static_cast<typename Math::Input>(codes[i]);

    const uint32_t negated = -sum_of(sums);
    scale = largest * (1.0F / Math::kInputLimit);
    minus_sum = static_cast<float>(static_cast<int32_t>(negated));
    offset = static_cast<int32_t>(negated * (middle_code(kFormat) - Math::kCodeBias));
  }
};

template <Format kFormat>
void pack_row(const float* row, int64_t columns, std::byte* blocks, size_t stride) {
  for (int64_t first = 0; first < columns; first += kBlockDepth, blocks += stride) {
    Vec inputs[kBlockVectors];
    RELIGHT_UNROLL
    for (int64_t i = 0; i < kBlockVectors; ++i) {
      inputs[i] = load_first(row + first + i * kLanes, columns - first - i * kLanes);
    }
    reinterpret_cast<InputBlock<kFormat>*>(blocks)->assign(inputs);
  }
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
