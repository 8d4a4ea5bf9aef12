#include "worker/backend/gpu/vulkan/plan/product_plan.h"

#include <algorithm>

#include "common/base/numeric.h"

namespace relight::backend::vulkan {
namespace {

ProductPlan plan_on_matrices(const Card& card, const Matrix& matrix, int32_t inputs) {
  const bool is_wide = inputs > 2 * kNarrowTile;
  ProductPlan plan{.inputs = is_wide ? kWideTile : kNarrowTile, .rows = is_wide ? 128 : kPanelRows};
  // Each subgroup's part of the tile grows, as square as it can be, until they cover it.
  const auto [m, n, k] = *card.matrices;
  const int32_t subgroups = plan.kernel.threads / card.subgroup;
  int32_t down = 1;
  int32_t across = 1;
  while (down * across * subgroups < plan.inputs / m * (plan.rows / n)) {
    (down * m <= across * n && down * m < plan.inputs ? down : across) *= 2;
  }
  plan.kernel = {"multiply_matrices",
                 {m, n, k, format_of(matrix), plan.inputs, plan.rows, down, across}};
  return plan;
}

ProductPlan plan_on_lanes(const Card& card, const Matrix& matrix, int32_t inputs, bool gated) {
  int32_t at_once = inputs == 1 ? 1 : 4;
  int32_t lane_rows = 2;
  if (!card.prefers_small_work) {
    if (inputs > 4) at_once = inputs > 8 ? 16 : 8;
    // One input needs many workgroups to keep memory busy, and many need each load to go far.
    if (inputs == 1 && !gated) lane_rows = 1;
    if (inputs > kWideTile && matrix.encoding != Encoding::kFloat) lane_rows = 4;
  }
  ProductPlan plan{
      {"multiply_bytes", {format_of(matrix), at_once, lane_rows}}, at_once, lane_rows * kPanelRows};
  if (choose_method(card, matrix) == Method::kFloats) {
    plan.kernel.shader = "multiply_floats";
    plan.kernel.constants.push_back(matrix.columns == 0 || matrix.columns % kChunk != 0);
  }
  return plan;
}

}  // namespace

Method choose_method(const Card& card, const Matrix& matrix) {
  // Adapters' matrices each have a width of their own, and float32 is asked for to be exact.
  if (matrix.columns == 0 || matrix.type == DType::kF32) return Method::kFloats;
  if (card.matrices) return Method::kMatrices;
  const bool is_integer = matrix.encoding == Encoding::kInt8 || matrix.encoding == Encoding::kInt4;
  return is_integer && card.has_integer_dots ? Method::kBytes : Method::kFloats;
}

int32_t rounded_row_words(Method method, int32_t columns) {
  const int32_t chunks = ceil_div(columns, kChunk);
  if (method == Method::kBytes) return chunks * kRoundedChunkWords;
  return method == Method::kMatrices ? kHalfRowHeaderWords + chunks * kChunk / 2 : 0;
}

ProductPlan plan_product(const Card& card, const Matrix& matrix, int32_t inputs, bool gated) {
  return choose_method(card, matrix) == Method::kMatrices
             ? plan_on_matrices(card, matrix, inputs)
             : plan_on_lanes(card, matrix, inputs, gated);
}

}  // namespace relight::backend::vulkan
