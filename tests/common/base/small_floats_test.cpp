#include "common/base/tensors/small_floats.h"

#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>

namespace relight {
namespace {

// Every finite code survives the round trip, and what lies between two goes to the nearer, or at
// the midpoint to the even one.
template <typename Widen, typename Narrow>
void expect_nearest_even(uint32_t largest_code, Widen widen, Narrow narrow) {
  for (uint32_t code = 0; code < largest_code; ++code) {
    const float low = widen(code);
    const float high = widen(code + 1);
    const float middle = low + ((high - low) / 2);
    ASSERT_EQ(narrow(low), code);
    ASSERT_EQ(widen(narrow(-high)), -high);
    ASSERT_EQ(narrow(middle), code + (code % 2));
    ASSERT_EQ(narrow(std::nextafter(middle, low)), code);
    ASSERT_EQ(narrow(std::nextafter(middle, high)), code + 1);
  }
}

TEST(SmallFloats, RoundToNearestEven) {
  expect_nearest_even(0x7f7f, bf16_to_float, float_to_bf16);
  expect_nearest_even(0x7bff, f16_to_float, float_to_f16);
  expect_nearest_even(0x7e, fp8_to_float, float_to_fp8);
}

TEST(SmallFloats, HaveTheStandardRanges) {
  EXPECT_EQ(f16_to_float(0x7bff), 65504);
  EXPECT_EQ(f16_to_float(0x0001), 0x1p-24F);
  EXPECT_EQ(f16_to_float(float_to_f16(1e6F)), INFINITY);
  EXPECT_EQ(fp8_to_float(0x01), 0x1p-9F);
  EXPECT_EQ(fp8_to_float(float_to_fp8(-1e6F)), -448);
}

TEST(SmallFloats, KeepNotANumber) {
  EXPECT_TRUE(std::isnan(bf16_to_float(float_to_bf16(NAN))));
  EXPECT_TRUE(std::isnan(f16_to_float(float_to_f16(NAN))));
  EXPECT_TRUE(std::isnan(fp8_to_float(float_to_fp8(NAN))));
}

}  // namespace
}  // namespace relight
