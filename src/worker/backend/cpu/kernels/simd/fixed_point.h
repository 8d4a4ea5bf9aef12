#pragma once

// 16-bit floats as 16-bit integers with a shared scale, which many CPUs multiply twice as fast.
//
// The two sides of a sum are scaled by their Euclidean norms. By the Cauchy-Schwarz inequality the
// sum then fits 32 bits, and no digit is set aside for a worst case. An input is rounded by about
// 1e-4 of its segment's root mean square, where F16 would take 2e-4 and BF16 2e-3.

#include "worker/backend/cpu/kernels/layout.h"
#include "worker/backend/cpu/kernels/simd/simd.h"

namespace relight::backend::cpu::RELIGHT_ISA {

#ifdef RELIGHT_PAIR_DOT
inline constexpr bool kHasFixedPoint = true;
#else
inline constexpr bool kHasFixedPoint = false;
#endif

// Whether tall tiles work as in crossed_tile.h.
#ifdef RELIGHT_PAIR_SUM
inline constexpr bool kCrossesRows = true;
#else
inline constexpr bool kCrossesRows = false;
#endif

// Whether kFixed16 stands in for weights of `format` on this instruction set.
constexpr bool is_replaced(Format format) {
  return kHasFixedPoint && (format == Format::kF16 || format == Format::kBF16);
}

constexpr bool is_kv_format(Format format) {
#ifdef RELIGHT_BF16_DOT
  // Attention crosses no rows, and its softmax is cheaper in floats.
  if (format == Format::kBF16) return true;
#endif
  return format == Format::kFixed16 ? kHasFixedPoint : !is_replaced(format);
}

// A matrix product's sums are exact within each segment of this many blocks.
inline constexpr int kSegmentBlocks = 4;
inline constexpr int kSegmentDepth = kSegmentBlocks * kBlockDepth;

// These leave room for rounding. An input's norm also bounds each of its codes.
inline constexpr float kInputNorm = 32700;
inline constexpr float kWeightNorm = 65500;
// A crossed row adds an input to a weight in 16 bits. Inputs get the larger share, since they have
// more outliers, and more digits to lose.
inline constexpr float kWeightLimit = kCrossesRows ? kInputNorm / 3 : kInputNorm;
inline constexpr float kCrossedInputLimit = kInputNorm * 2 / 3;
// Values are summed across the keys of a tile, so each code has a bound of its own.
inline constexpr float kValueLimit = 4093;
static_assert(kValueLimit * kValueLimit * kKeyTile <= kWeightNorm * kWeightNorm);

struct FixedScale {
  float unit;  // What a code of 1 is worth. It is not finite if a value was not.
  float inverse;

  RELIGHT_INLINE static FixedScale fitting(float size, float limit) {
    return {size * (1 / limit), size > 1e-15F ? limit / size : 0};
  }
  RELIGHT_INLINE static FixedScale of_squares(Vec squares) {
    return fitting(__builtin_sqrtf(sum_of(squares)), kInputNorm);
  }
  template <bool kAreCrossed = false>
  RELIGHT_INLINE static FixedScale of_inputs(const float* values, int64_t size) {
    Vec squares{};
    LargestMagnitude largest;
    for (int64_t i = 0; i < size; i += kLanes) {
      const Vec some = load_first(values + i, size - i);
      squares = fma(some, some, squares);
      if constexpr (kAreCrossed) largest.add(some);
    }
    if constexpr (!kAreCrossed) return of_squares(squares);
    const float least_norm = largest.value() * (kInputNorm / kCrossedInputLimit);
    const float norm = __builtin_sqrtf(sum_of(squares));
    return fitting(norm < least_norm ? least_norm : norm, kInputNorm);
  }

  // In the low half of each lane.
  RELIGHT_INLINE Bits codes(Vec values) const {
    return as<Bits>(fma(values, splat(inverse), splat(kRounder)));
  }
};

// The unit is a power of two, so only weights far below the row's largest lose any digits.
template <Format kFormat>
float to_fixed_point(uint16_t* row, int64_t columns) {
  const auto values_at = [row](int64_t i) {
    if constexpr (kFormat == Format::kF16) return load_f16(row + i);
    return as<Vec>(load_widened<uint16_t>(row + i) << 16);
  };
  LargestMagnitude least_unit;
  for (int64_t first = 0; first < columns; first += kSegmentDepth) {
    Vec squares{};
    for (int64_t i = first; i < first + kSegmentDepth && i < columns; i += kLanes) {
      const Vec values = values_at(i);
      squares = fma(values, values, squares);
      least_unit.add(values * (1 / kWeightLimit));
    }
    least_unit.add(splat(__builtin_sqrtf(sum_of(squares)) / kWeightNorm + 0x1p-60F));
  }
  if (!(least_unit.value() < kInfinity)) return least_unit.value();
  const auto unit = as<float>((as<uint32_t>(least_unit.value()) + 0x7fffff) & 0x7f800000);
  const FixedScale scale{unit, 1 / unit};
  for (int64_t i = 0; i < columns; i += kLanes) store_narrowed(row + i, scale.codes(values_at(i)));
  return unit;
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
