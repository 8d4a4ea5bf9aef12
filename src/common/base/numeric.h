#pragma once

#include <cstdint>

namespace relight {

inline constexpr int64_t kMiB = int64_t{1} << 20;
inline constexpr int64_t kGiB = int64_t{1} << 30;

template <typename A, typename B>
constexpr auto ceil_div(A value, B divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename A, typename B>
constexpr auto round_up(A value, B multiple) {
  return ceil_div(value, multiple) * multiple;
}

// SplitMix64's output function: a bijection in which every input bit affects every output bit.
constexpr uint64_t mix_bits(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

}  // namespace relight
