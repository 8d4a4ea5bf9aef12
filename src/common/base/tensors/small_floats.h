#pragma once

// Scalar conversions for the 16-, 8- and 4-bit float formats. All round to nearest, ties to even.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace relight {

inline constexpr float kFp8Max = 448;

inline float bf16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t float_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return (bits >> 16) | 0x40;
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

inline float f16_to_float(uint16_t bits) {
  const uint32_t magnitude = uint32_t{bits & 0x7fffU} << 13;
  const float value = (bits & 0x7c00) == 0x7c00 ? std::bit_cast<float>(magnitude | 0x7f800000)
                                                : std::bit_cast<float>(magnitude) * 0x1p112F;
  return (bits & 0x8000) != 0 ? -value : value;
}

// The exponent and mantissa of a non-negative `magnitude` in a narrower format that can hold it.
template <int kMantissaBits, int kBias>
uint32_t narrow_magnitude(float magnitude) {
  constexpr int kDropped = 23 - kMantissaBits;
  constexpr uint32_t kRebias = uint32_t{127 - kBias} << 23;
  const auto bits = std::bit_cast<uint32_t>(magnitude);
  if (bits < kRebias + (1U << 23)) {
    // Subnormal: adding a number whose last bit is worth one step makes the hardware round.
    constexpr uint32_t kStepAtLastBit = kRebias + (uint32_t{kDropped + 1} << 23);
    return std::bit_cast<uint32_t>(magnitude + std::bit_cast<float>(kStepAtLastBit)) -
           kStepAtLastBit;
  }
  return (bits - kRebias + (1U << (kDropped - 1)) - 1 + ((bits >> kDropped) & 1)) >> kDropped;
}

inline uint16_t float_to_f16(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | 0x7e00;
  return sign | narrow_magnitude<10, 15>(std::min(std::fabs(value), 65536.0F));
}

// FP8 is E4M3, which has no infinity.
inline float fp8_to_float(uint8_t bits) {
  if ((bits & 0x7f) == 0x7f) return std::numeric_limits<float>::quiet_NaN();
  const float value = std::bit_cast<float>(uint32_t{bits & 0x7fU} << 20) * 0x1p120F;
  return (bits & 0x80) != 0 ? -value : value;
}

// Saturates at kFp8Max.
inline uint8_t float_to_fp8(float value) {
  const uint32_t sign = std::signbit(value) ? 0x80 : 0;
  if (std::isnan(value)) return sign | 0x7f;
  return sign | narrow_magnitude<3, 7>(std::min(std::fabs(value), kFp8Max));
}

inline float e8m0_to_float(uint8_t exponent) { return std::ldexp(1.0F, exponent - 127); }

// FP4 is E2M1, whose values are all finite.
inline float fp4_to_float(uint8_t bits) {
  constexpr float kMagnitudes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
  return (bits & 8) != 0 ? -kMagnitudes[bits & 7] : kMagnitudes[bits & 7];
}

}  // namespace relight
