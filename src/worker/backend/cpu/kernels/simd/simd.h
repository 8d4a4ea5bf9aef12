#pragma once

// Vector mathematics on top of an instruction set's layer.
//
// The linker keeps one copy of each inline function, and may pick one compiled for AVX-512. So the
// kernels call only what is in their own namespace or is sure to be inlined, and a test checks
// that.

#include <limits>
#include <numbers>
#include <utility>

#include RELIGHT_ISA_LAYER

namespace relight::backend::cpu::RELIGHT_ISA {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kLog2E = std::numbers::log2e_v<float>;
inline constexpr int kCacheLine = 64;

// Adding this rounds a small float to an integer, which is then the sum's low bits.
inline constexpr float kRounder = 0x1.8p23F;

template <typename T, int... kLane>
RELIGHT_INLINE T swap_lanes(T values, auto distance, std::integer_sequence<int, kLane...>) {
  return __builtin_shufflevector(values, values, (kLane ^ distance())...);
}

// Combines all lanes, as a tree.
template <int kDistance = kLanes / 2, typename T>
RELIGHT_INLINE auto reduce(T values, auto combine) {
  values = combine(values, swap_lanes(values, std::integral_constant<int, kDistance>(),
                                      std::make_integer_sequence<int, kLanes>()));
  if constexpr (kDistance == 1) {
    return values[0];
  } else {
    return reduce<kDistance / 2>(values, combine);
  }
}

template <typename T>
RELIGHT_INLINE auto sum_of(T values) {
  return reduce(values, [](T a, T b) { return a + b; });
}

RELIGHT_INLINE float max_of(Vec values) {
  return reduce(values, [](Vec a, Vec b) { return max(a, b); });
}

RELIGHT_INLINE Bits count_from(uint32_t first) {
  Bits numbers{};
  RELIGHT_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers + first;
}

// The first `count` values, which may be none or more than fit, and `padding` in the other lanes.
RELIGHT_INLINE Vec load_first(const float* values, int64_t count, float padding = 0) {
  if (count >= kLanes) [[likely]] {
    return load(values);
  }
  Vec some = splat(padding);
  if (count > 0) std::memcpy(&some, values, count * sizeof(float));
  return some;
}

RELIGHT_INLINE void store_first(float* out, Vec values, int64_t count) {
  if (count >= kLanes) [[likely]] {
    store(out, values);
  } else if (count > 0) {
    const Vec some = values;
    std::memcpy(out, &some, count * sizeof(float));
  }
}

// 2^x for x < 128, within 2e-7 of its value. It is exactly 1 at 0, and 0 from -127 down.
RELIGHT_INLINE Vec exp2(Vec x) {
  x = max(splat(-127), x);
  const Vec biased = x + (kRounder + 127);
  const Vec fraction = x - (biased - (kRounder + 127));
  Vec power = splat(1.32647272e-3F);
  power = fma(power, fraction, splat(9.67151265e-3F));
  power = fma(power, fraction, splat(5.55073374e-2F));
  power = fma(power, fraction, splat(2.40222421e-1F));
  power = fma(power, fraction, splat(6.93146978e-1F));
  power = fma(power, fraction, splat(1));
  return power * as<Vec>(as<Bits>(biased) << 23);
}

// x × sigmoid(y)
RELIGHT_INLINE Vec times_sigmoid(Vec x, Vec y) {
  return x / (1 + exp2(min(splat(100), y * -kLog2E)));
}

RELIGHT_INLINE Vec abs(Vec x) { return as<Vec>(as<Bits>(x) & 0x7fffffff); }

// It compares bits as integers, so that a NaN is the largest of all and is not lost.
class LargestMagnitude {
 public:
  RELIGHT_INLINE void add(Vec values) { bits_ = larger(bits_, as<Int>(abs(values))); }
  RELIGHT_INLINE float value() const {
    return as<float>(reduce(bits_, [](Int a, Int b) { return larger(a, b); }));
  }

 private:
  RELIGHT_INLINE static Int larger(Int a, Int b) { return a > b ? a : b; }

  Int bits_{};
};

RELIGHT_INLINE Vec tanh(Vec x) {
  // Near 0 the quotient loses its digits, and a series takes over.
  const Vec square = x * x;
  const Vec series =
      fma(fma(square, splat(-17.0F / 315), splat(2.0F / 15)), square, splat(-1.0F / 3));
  const Vec quotient = times_sigmoid(splat(2), x + x) - 1;
  return square < 0.04F ? fma(series * square, x, x) : quotient;
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
