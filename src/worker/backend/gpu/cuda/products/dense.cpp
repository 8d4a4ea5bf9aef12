#include "worker/backend/gpu/cuda/products/dense.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "common/base/logging/log.h"

namespace relight::backend::cuda {
namespace {

constexpr int32_t kLowestRung = 8;
constexpr int32_t kTopRung = 2048;

int32_t rung_of(int32_t count) {
  return std::bit_ceil<uint32_t>(std::clamp(count, kLowestRung, kTopRung));
}

// A product whose rows are all alike, and whose terms cancel in pairs. What is left of each sum is
// its rounding errors, which any other order of summation changes.
class OrderProbe {
 public:
  static Result<OrderProbe> create(Workbench& bench, const Context& context, BlasProduct kind) {
    constexpr int64_t kMostOutputBytes = 512 * kMiB;
    constexpr int64_t kDistinctWeights = 251;
    const int32_t width = kind.weights.width;
    const auto term = [&](int64_t row, int32_t column) {
      const int32_t pair = column % std::max(width / 2, 1);
      const auto exponent = static_cast<int>(6 * Workbench::noise(pair, row));
      return std::ldexp(Workbench::noise(row, pair), exponent);
    };
    const auto input = [&](int64_t, int32_t column) {
      if (column >= width / 2 * 2) return 0.0F;
      return term(kDistinctWeights, column) * (column < width / 2 ? 1.0F : -1.0F);
    };
    const int64_t fitting = kMostOutputBytes / rows_bytes(kind.out.type, 1, kind.out.width);
    kind.count = round_up(std::min<int64_t>(context.config.max_rows, fitting), 4);
    kind.weights =
        TRY(bench.rows(kind.weights.type, kind.out.width, width, term, kDistinctWeights));
    kind.in = TRY(bench.rows(kind.in.type, kind.count, width, input, 1));
    kind.out = TRY(bench.zeros(kind.out.type, kind.count, kind.out.width));
    if (kind.scaling != Scaling::kNone) {
      const Rows scales = TRY(bench.rows(
          DType::kF32, ceil_div(width, 128), std::max(kind.count, kind.out.width),
          [](int64_t, int32_t) { return 0.7F; }, 1));
      kind.input_scales = kind.weight_scales = static_cast<const float*>(scales.data);
    }
    return OrderProbe(bench, context, kind);
  }

  // The sum of the rungs whose own algorithms will do, or 0 if not even the top one's will.
  Result<uint32_t> agreeing_rungs() {
    if (!run(kTopRung, 1)) return 0U;
    reference_ = TRY(bench_.read(product_.out, 0));
    uint32_t rungs = kTopRung;
    for (int32_t rung = kLowestRung; rung <= kTopRung; rung *= 2) {
      const int32_t fewest = rung == kLowestRung ? 1 : rung / 2 + 1;
      if (fewest > product_.count) break;
      const int32_t most = rung == kTopRung ? product_.count : std::min(rung, product_.count);
      if (TRY(agrees(rung, fewest)) && TRY(agrees(rung, most))) {
        rungs |= rung;
      } else if (!TRY(agrees(kTopRung, fewest)) || !TRY(agrees(kTopRung, most))) {
        return 0U;
      }
    }
    return rungs;
  }

 private:
  OrderProbe(Workbench& bench, const Context& context, const BlasProduct& product)
      : bench_(bench), context_(context), product_(product) {}

  Result<void> run(int32_t rung, int32_t count) const {
    BlasProduct product = product_;
    product.count = product.scaling == Scaling::kByBlock ? round_up(count, 4) : count;
    product.tuned_for = rung;
    return context_.blas.multiply(product, context_.workspace.data(), bench_.stream());
  }

  Result<bool> agrees(int32_t rung, int32_t count) {
    context_.services.progress.advance();
    if (!run(rung, count)) return false;
    for (const int32_t row : {0, count / 2, count - 1}) {
      if (TRY(bench_.read(product_.out, row)) != reference_) return false;
    }
    return true;
  }

  Workbench& bench_;
  const Context& context_;
  BlasProduct product_;
  std::vector<float> reference_;
};

}  // namespace

Rows values_of(const Matrix& matrix, DType type) {
  return {const_cast<std::byte*>(matrix.values), type, matrix.columns,
          matrix.row_bytes / static_cast<int64_t>(size_of(type))};
}

Result<bool> DenseProducts::admit(const BlasProduct& kind) {
  if (!context_.config.batch_invariant) return true;
  const std::string what = fmt::format(
      "a {} matrix of {} by {}, with {} sums{}", name_of(kind.weights.type), kind.out.width,
      kind.weights.width, name_of(kind.out.type),
      std::array{"", " scaled by row", " scaled by block"}[static_cast<int>(kind.scaling)]);
  const auto probe_order = [&](Workbench& bench) -> Result<uint32_t> {
    const uint32_t rungs = TRY(TRY(OrderProbe::create(bench, context_, kind)).agreeing_rungs());
    if (rungs == 0)
      log::warning("For {}, cuBLASLt has no way to the same bits in any batch, so it is not used.",
                   what);
    return rungs;
  };
  const uint32_t rungs = TRY(context_.trials.remember(
      fmt::format("the order of {}, up to {} rows", what, context_.config.max_rows), probe_order));
  if (rungs != 0) agreeing_[key_of(kind)] = rungs;
  return rungs != 0;
}

bool DenseProducts::has_admitted(const BlasProduct& kind) const {
  return !context_.config.batch_invariant || agreeing_.contains(key_of(kind));
}

Result<void> DenseProducts::multiply(BlasProduct product, cudaStream_t stream) const {
  std::byte* workspace = context_.workspace.data();
  if (context_.config.batch_invariant) {
    product.tuned_for = rung_of(product.count);
    // An algorithm may refuse a number of rows between the two that it was tried with.
    if ((agreeing_.at(key_of(product)) & product.tuned_for) != 0 &&
        context_.blas.multiply(product, workspace, stream)) {
      return {};
    }
    product.tuned_for = kTopRung;
  }
  return context_.blas.multiply(product, workspace, stream);
}

DenseProducts::Key DenseProducts::key_of(const BlasProduct& kind) {
  return {kind.out.width, kind.weights.width, static_cast<int32_t>(kind.out.type),
          static_cast<int32_t>(kind.weights.type), static_cast<int32_t>(kind.scaling)};
}

}  // namespace relight::backend::cuda
