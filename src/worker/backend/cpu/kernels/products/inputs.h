#pragma once

// A row's inputs as a format's arithmetic takes them, in blocks of kBlockDepth.

#include "worker/backend/cpu/kernels/simd/fixed_point.h"
#include "worker/backend/cpu/kernels/simd/tile.h"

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
// than its neighbours, and depends on nothing outside the row. Returns that scale.
template <typename Math>
RELIGHT_INLINE float round_inputs(const Vec (&inputs)[kBlockVectors], Bits (&codes)[kBlockVectors],
                                  typename Math::Input* values) {
  LargestMagnitude magnitudes;
  RELIGHT_UNROLL
  for (const Vec& input : inputs) magnitudes.add(input);
  const float largest = magnitudes.value();
  const float inverse = largest > 1e-30F ? Math::kInputLimit / largest : 0;
  RELIGHT_UNROLL
  for (ptrdiff_t i = 0; i < kBlockVectors; ++i) {
    codes[i] = as<Bits>(fma(inputs[i], splat(inverse), splat(kRounder))) - as<uint32_t>(kRounder);
    store_narrowed(&values[i * kLanes], codes[i]);
  }
  return largest * (1.0F / Math::kInputLimit);
}

template <typename Math>
concept SumsInHalves = requires { Math::add_halves(Int{}); };

// Formats that are multiplied alike have one type of block, and differ in their middle code.
template <typename Dot, int kRunsInBlock>
struct IntegerInputs {
  static constexpr int kRuns = kRunsInBlock;
  // A sum below 2^22 that starts from kRounder's bits is a float without being converted.
  static constexpr bool kSumsAreFloats = Dot::kInputLimit == 127 && !SumsInHalves<Dot>;

  typename Dot::Input values[kBlockDepth];
  float scale;
  // Of each run's sum of raw codes, so that the middle code counts as zero. A sum in halves has a
  // start in each, for it would not fit without: 16 × 16 × 127 < 2^15 < 16 × 24 × 127.
  int32_t starts[kRuns];
  float minus_sum;  // Times its distance from the middle code, this corrects for a zero point.

  RELIGHT_INLINE void assign(const Vec (&inputs)[kBlockVectors], uint32_t middle) {
    Bits codes[kBlockVectors];
    scale = round_inputs<Dot>(inputs, codes, values);
    int32_t negated = 0;
    RELIGHT_UNROLL
    for (int run = 0; run < kRuns; ++run) {
      Bits sums{};
      RELIGHT_UNROLL
      for (int i = 0; i < kBlockVectors / kRuns; ++i)
        sums -= codes[run * kBlockVectors / kRuns + i];
      if constexpr (SumsInHalves<Dot>) {
        const uint32_t both = sum_of(sums << (count_from(0) & 2) * 8);
        // A negative low half has borrowed from the high one.
        starts[run] = static_cast<int32_t>(both * middle + (both * middle & 0x8000) * 2);
        negated += static_cast<int16_t>(both) + static_cast<int16_t>((both + 0x8000) >> 16);
      } else {
        const uint32_t sum = sum_of(sums);
        starts[run] = static_cast<int32_t>(sum * (middle - Dot::kCodeBias) +
                                           (kSumsAreFloats ? as<uint32_t>(kRounder) : 0));
        negated = static_cast<int32_t>(negated + sum);
      }
    }
    minus_sum = static_cast<float>(negated);
  }
};

template <Format kFormat>
  requires(is_integer(kFormat))
struct InputBlock<kFormat>
    : IntegerInputs<std::conditional_t<kFormat == Format::kInt8, ByteDot, NibbleDot>,
                    kBlockDepth / run_depth(kFormat)> {
  RELIGHT_INLINE void assign(const Vec (&inputs)[kBlockVectors]) {
    InputBlock::IntegerInputs::assign(inputs, middle_code(kFormat));
  }
};

// Only a segment's first block has the last two members set.
template <>
struct InputBlock<Format::kFixed16> {
  int16_t values[kBlockDepth];
  float unit;
  int32_t crossed_start;  // The -x·y of crossed_tile.h.
};

RELIGHT_INLINE void load_block(Vec (&inputs)[kBlockVectors], const float* values, int64_t left) {
  RELIGHT_UNROLL
  for (int64_t i = 0; i < kBlockVectors; ++i) {
    inputs[i] = load_first(values + i * kLanes, left - i * kLanes);
  }
}

RELIGHT_INLINE void pack_segment(const float* values, int64_t size, std::byte* blocks,
                                 size_t stride) {
  using Block = InputBlock<Format::kFixed16>;
  const FixedScale scale = FixedScale::of_inputs<kCrossesRows>(values, size);
  Block& head = *reinterpret_cast<Block*>(blocks);
  head.unit = scale.unit;
  Int products{};
  for (int64_t first = 0; first < size; first += kBlockDepth, blocks += stride) {
    Vec inputs[kBlockVectors];
    load_block(inputs, values + first, size - first);
    RELIGHT_UNROLL
    for (ptrdiff_t i = 0; i < kBlockVectors; ++i) {
      const Bits codes = scale.codes(inputs[i]);
      store_narrowed(&reinterpret_cast<Block*>(blocks)->values[i * kLanes], codes);
#ifdef RELIGHT_PAIR_SUM
      products = pair_dot(as<Int>(codes & 0xffff), last_two_of_four(as<Int>(codes)), products);
#endif
    }
  }
  head.crossed_start = static_cast<int32_t>(-sum_of(as<Bits>(products)));
}

template <Format kFormat>
void pack_row(const float* row, int64_t columns, std::byte* blocks, size_t stride) {
  if constexpr (kFormat == Format::kFixed16) {
    for (int64_t left = columns; left > 0;
         left -= kSegmentDepth, blocks += kSegmentBlocks * stride) {
      pack_segment(row + columns - left, left < kSegmentDepth ? left : kSegmentDepth, blocks,
                   stride);
    }
  } else {
    for (int64_t first = 0; first < columns; first += kBlockDepth, blocks += stride) {
      Vec inputs[kBlockVectors];
      load_block(inputs, row + first, columns - first);
      reinterpret_cast<InputBlock<kFormat>*>(blocks)->assign(inputs);
    }
  }
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
