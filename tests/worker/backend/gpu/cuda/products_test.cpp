#include <algorithm>
#include <cmath>

#include "common/base/tensors/small_floats.h"
#include "tests/support/results.h"
#include "tests/worker/backend/gpu/cuda/cases.h"
#include "worker/backend/gpu/cuda/runtime/card.h"

namespace relight::backend::test {
namespace {

cuda::Card first_card() { return must(cuda::find_card(0)); }

// As FP8 products see them, with a scale for each part of a row.
Table rounded_to_fp8(Table rows, size_t part) {
  for (Row& row : rows) {
    for (auto first = row.begin(); first != row.end(); first += part) {
      const std::span values(first, part);
      const float scale = std::fabs(std::ranges::max(values, {}, fabsf)) / kFp8Max;
      for (float& value : values) value = fp8_to_float(float_to_fp8(value / scale)) * scale;
    }
  }
  return rows;
}

TEST_P(Paths, RaggedShapesAreMultipliedByEveryMethod) {
  const Table rows = random.table(259, 531);
  for (const Form& form : forms()) {
    SCOPED_TRACE(form.name);
    LinearCase product(target(), form, 37, rows);
    const Table expected = product.expected(rows);
    const Table wide = product.run(67);
    EXPECT_TRUE(is_near(wide, first_rows(expected, 67), tolerance()));
    if (!target().is_invariant) {
      EXPECT_TRUE(is_near(product.run(259), expected, tolerance()));
    }
    if (form.encoding != Encoding::kFloat) {
      EXPECT_TRUE(product.run(3) == first_rows(wide, 3))
          << "our own kernel's sums depend on the batch";
    }
  }
}

TEST_P(Paths, TallBlocksGiveTheBitsOfOthers) {
  const Table rows = random.table(67, 650);
  LinearCase product(target(), forms()[7], 128 * first_card().multiprocessors - 9, rows);
  const Table tall = product.run(67);
  EXPECT_TRUE(product.run(35) == first_rows(tall, 35));
  EXPECT_TRUE(is_near(first_rows(tall, 2), product.expected(first_rows(rows, 2)), tolerance()));
}

// Unscaled sums have 8 bits, and the tensor cores' own have few more.
void expect_rounded_inputs(const Target& target, const Form& form, size_t part) {
  constexpr double kTolerance = 0.02;
  const Table rows = Random(4).table(43, 256, 8);
  LinearCase product(target, form, 96, rows);
  const Table expected = product.expected(part > 0 ? rounded_to_fp8(rows, part) : rows);
  for (const int count : {1, 4, 32, 43}) {
    EXPECT_TRUE(is_near(product.run(count), first_rows(expected, count), kTolerance))
        << form.name << ", " << count << " rows";
  }
  EXPECT_FALSE(
      is_near(product.expected(rounded_to_fp8(rows, 256)), product.expected(rows), 2 * kTolerance))
      << "rounding must show";
}

TEST_P(Paths, Fp8InputsAreRoundedUnderAnyLoadOrUnderNone) {
  const auto expect_for_this_card = [] {
    const cuda::Card card = first_card();
    expect_rounded_inputs(target(), {"by row", Encoding::kFp8}, card.has_fp8_products() ? 256 : 0);
    expect_rounded_inputs(target(), {"by block", Encoding::kFp8, 128}, card.is_hopper() ? 128 : 0);
  };
  expect_for_this_card();
  const AsHopper hopper;
  expect_for_this_card();
  const Variable plain("RELIGHT_CUDA_PLAIN", "int4,fp8");
  expect_rounded_inputs(target(), {"by row", Encoding::kFp8}, 0);
}

// cuBLASLt promises nothing, so every number of rows is tried. Larger cards get larger matrices,
// since it is for those that it splits its sums.
TEST_P(Paths, ProductsGiveTheSameBitsForEveryNumberOfRows) {
  if (!target().is_invariant) GTEST_SKIP();
  const AsHopper hopper;
  const int32_t size = first_card().multiprocessors;
  const Table rows = random.table(2 * size + 30, int64_t{128} * (size / 4 + 1));
  for (const Form& form : {Form{}, {"by row", Encoding::kFp8}, {"by block", Encoding::kFp8, 128}}) {
    LinearCase product(target(), form, 16 * size + 192, rows);
    const Table all = product.run(rows.size());
    for (int count = 1; count < std::ssize(rows); ++count) {
      ASSERT_TRUE(product.run(count) == first_rows(all, count)) << form.name << ", " << count;
    }
  }
}

TEST_P(Paths, HoppersFourBitProductIsRight) {
  if (target().is_invariant) GTEST_SKIP();
  const AsHopper hopper;
  const Table rows = random.table(131, 384);
  for (const Form& form :
       {Form{"by row", Encoding::kInt4}, {"with zeros", Encoding::kInt4, 128, true}}) {
    LinearCase product(target(), form, 40, rows);
    EXPECT_TRUE(is_near(product.run(131), product.expected(rows), tolerance())) << form.name;
  }
}

TEST_P(Paths, ExpertsAreMixedInSeveralPassesAndAlikeInAnyBatch) {
  MixtureCase mixture(target(), {},
                      {.experts = 11, .top_k = 10, .hidden = 43, .wide = 21, .rows = 30});
  const Table all = mixture.run(30);
  EXPECT_TRUE(is_near(all, mixture.expected(), 2 * tolerance()));
  EXPECT_TRUE(mixture.run(2) == first_rows(all, 2));
}

TEST_P(Paths, HoppersGroupedProductIsRight) {
  if (target().is_invariant) GTEST_SKIP();
  const AsHopper hopper;
  MixtureCase plain(target(), {},
                    {.experts = 5, .top_k = 3, .hidden = 40, .wide = 24, .rows = 120});
  EXPECT_TRUE(is_near(plain.run(120), plain.expected(), 2 * tolerance()));
  MixtureCase quantized(target(), {"mxfp4", Encoding::kMxfp4},
                        {.experts = 3, .top_k = 3, .hidden = 32, .wide = 32, .rows = 390});
  EXPECT_TRUE(is_near(quantized.run(390), quantized.expected(), 2 * tolerance()));
}

}  // namespace
}  // namespace relight::backend::test
