#include "worker/backend/cpu/operations/row_passes.h"

#include <algorithm>
#include <vector>

#include "common/base/check.h"
#include "worker/backend/cpu/stopwatch.h"
#include "worker/backend/cpu/storage/weights.h"

namespace relight::backend::cpu {
namespace {

// A table's row is scattered over its panel: this many times the work of a plain pass.
constexpr int64_t kUnpackCost = 8;

void look_up(const PackedMatrix& table, const WeightChanges* changes, Token token, float* out) {
  if (changes != nullptr) {
    const auto found = std::ranges::equal_range(changes->replaced_rows, token);
    if (!found.empty()) {
      return changes->replacement->unpack_row(found.begin() - changes->replaced_rows.begin(), out);
    }
  }
  table.unpack_row(token, out);
}

}  // namespace

void RowPasses::embed(Activations hidden, Activations residual, const Weight& table, float scale) {
  const Stopwatch timed(context_.profile, "embed");
  const BackendConfig& config = context_.config;
  const PackedMatrix& matrix = packed(table).matrix();
  const Token first = config.tensor_rank * ceil_div(config.vocabulary, config.tensor_ranks);
  context_.for_rows(context_.rows(), kUnpackCost * hidden.width, [&](int64_t row) {
    RELIGHT_CHECK(context_.batch.tokens[row] != kNoToken);
    const Token token = context_.batch.tokens[row] - first;
    float* out = Rows(hidden)[row];
    if (token >= 0 && token < matrix.rows()) {
      look_up(matrix, adapters_.changes(row, {&table, /*is_lookup=*/true}), token, out);
      kernels().scale_and_cap(out, out, scale, 0, hidden.width);
    } else {
      std::fill_n(out, hidden.width, 0.0F);
    }
    std::fill_n(Rows(residual)[row], residual.width, 0.0F);
  });
  linear_.update_embeddings(hidden, table, first, scale);
  reducer_.all_reduce(context_.values_of(hidden));
}

void RowPasses::add_positions(Activations hidden, const Weight& table, Vector second_type) {
  const Stopwatch timed(context_.profile, "embed");
  const PackedMatrix& matrix = packed(table).matrix();
  context_.for_ranges(
      context_.rows(), kUnpackCost * hidden.width, [&](int64_t begin, int64_t end, int /*thread*/) {
        std::vector<float> values(hidden.width);
        for (int64_t row = begin; row < end; ++row) {
          RELIGHT_CHECK(context_.position_of(row) < matrix.rows());
          matrix.unpack_row(context_.position_of(row), values.data());
          kernels().add_scaled(Rows(hidden)[row], values.data(), 1, hidden.width);
          const int32_t second = context_.sequence_of(row).second_segment;
          if (!second_type || second == 0 || context_.position_of(row) < second) continue;
          kernels().add_scaled(Rows(hidden)[row], second_type.data, 1, hidden.width);
        }
      });
}

void RowPasses::add_norm(Activations hidden, Activations residual, const Norm& norm, Join join) {
  const Stopwatch timed(context_.profile, "norm");
  context_.for_rows(context_.rows(), hidden.width, [&](int64_t row) {
    float* branch = Rows(hidden)[row];
    float* stream = Rows(residual)[row];
    kernels().add_scaled(stream, branch, join.branch_scale, hidden.width);
    if (join.sum_scale != 1)
      kernels().scale_and_cap(stream, stream, join.sum_scale, 0, hidden.width);
    kernels().normalize(branch, stream, adapters_.adapted(row, norm), hidden.width);
    if (join.normalize_residual) std::copy_n(branch, hidden.width, stream);
  });
}

void RowPasses::norm_into(Activations out, Activations in, const Norm& norm) {
  const Stopwatch timed(context_.profile, "norm");
  context_.for_rows(context_.rows(), in.width, [&](int64_t row) {
    kernels().normalize(Rows(out)[row], Rows(in)[row], adapters_.adapted(row, norm), in.width);
  });
}

void RowPasses::add(Activations sum, Activations term, float scale) {
  const Stopwatch timed(context_.profile, "add_or_multiply");
  context_.for_rows(context_.rows(), sum.width, [&](int64_t row) {
    kernels().add_scaled(Rows(sum)[row], Rows(term)[row], 1, sum.width);
    if (scale != 1) kernels().scale_and_cap(Rows(sum)[row], Rows(sum)[row], scale, 0, sum.width);
  });
}

void RowPasses::multiply(Activations product, Activations factor) {
  const Stopwatch timed(context_.profile, "add_or_multiply");
  context_.for_rows(context_.rows(), product.width, [&](int64_t row) {
    kernels().multiply(Rows(product)[row], Rows(factor)[row], 1, product.width);
  });
}

void RowPasses::copy_into(Activations out, int32_t first_column, Activations in) {
  const Stopwatch timed(context_.profile, "copy");
  context_.for_rows(context_.rows(), in.width, [&](int64_t row) {
    std::copy_n(Rows(in)[row], in.width, Rows(out)[row] + first_column);
  });
}

void RowPasses::copy_row(Activations out, int32_t row, Activations in, int32_t from) {
  std::copy_n(Rows(in)[from], in.width, Rows(out)[row]);
}

}  // namespace relight::backend::cpu
