#include "worker/backend/gpu/cuda/products/grouped.h"

#include <algorithm>
#include <array>
#include <vector>

#include "worker/backend/gpu/cuda/kernels/products/matmul.h"
#include "worker/backend/gpu/cuda/kernels/rows.h"
#include "worker/backend/gpu/cuda/plan/product_plan.h"
#include "worker/backend/gpu/cuda/runtime/errors.h"

namespace relight::backend::cuda {
namespace {

static_assert(kMaxExperts <= hopper::kMostGroups);

int32_t experts_in_slab(const PackedWeight& weight) {
  constexpr int64_t kSlabValues = 128 * kMiB;
  const int64_t each = int64_t{weight.matrix.rows} * weight.matrix.columns;
  return std::clamp<int64_t>(kSlabValues / each, 1, weight.experts);
}

Grouping with_matrices(Grouping grouping, const PackedWeight& weight) {
  grouping.matrices = weight.expert_table.data<Matrix>();
  return grouping;
}

// The first expert has no rows, the last has `most`, and the others have a few.
std::vector<Tile> uneven_tiles(int32_t experts, int32_t most) {
  std::vector<Tile> tiles;
  for (int32_t expert = 0, first = 0; expert < experts; ++expert) {
    for (int32_t left = expert + 1 == experts ? most : expert % 3; left > 0; left -= kWideTile) {
      tiles.push_back({expert, first, std::min(left, kWideTile)});
      first += tiles.back().count;
    }
  }
  return tiles;
}

}  // namespace

Result<void> GroupedProducts::admit(const PackedWeight& weight) {
  const BackendConfig& config = context_.config;
  const Matrix& matrix = weight.matrix;
  if (!context_.card.is_hopper() || config.batch_invariant || weight.use == WeightUse::kByHead ||
      config.max_rows <= most_fused_for_each_expert(matrix.encoding) ||
      matrix.input_order != nullptr || matrix.rows % kRun != 0 || matrix.columns % kRun != 0) {
    return {};
  }
  TRY(groups_.reserve(*context_.memory, weight.experts * sizeof(hopper::RowGroup)));
  if (matrix.encoding != Encoding::kFloat) {
    const int64_t rows = int64_t{experts_in_slab(weight)} * matrix.rows;
    TRY(slab_.reserve(*context_.memory, rows_bytes(matrix.type, rows, matrix.columns)));
  }
  const std::string what = fmt::format("{} {}experts of {} by {}", weight.experts,
                                       matrix.encoding == Encoding::kFloat ? "" : "quantized ",
                                       matrix.rows, matrix.columns);
  if (TRY(context_.trials.passes(FastPath::kExperts, what, [&](Workbench& bench) {
        return compare_with_plain(bench, weight);
      }))) {
    admitted_.insert(&weight);
  }
  return {};
}

bool GroupedProducts::serves(const ExpertWork& work) const {
  return std::ranges::all_of(std::array{&work.gate_up, &work.down},
                             [&](const PackedWeight* weight) {
                               return admitted_.contains(weight) &&
                                      work.assignments >
                                          weight->experts *
                                              most_fused_for_each_expert(weight->matrix.encoding);
                             }) &&
         work.in.width <= work.down.matrix.rows;
}

Result<Rows> GroupedProducts::run(const ExpertWork& work, cudaStream_t stream) const {
  const auto rows_in = [&](const DeviceBuffer& buffer, int32_t width) {
    return buffer.rows(work.in.type, work.assignments, width);
  };
  const Grouping first = with_matrices(work.grouping, work.gate_up);
  const Rows sorted = rows_in(work.narrow, work.in.width);
  const Rows gate_and_up = rows_in(work.wide, work.gate_up.matrix.rows);
  move_members(sorted, work.in, first, Move::kSort, stream);
  TRY(multiply(gate_and_up, sorted, work.gate_up, first, stream));
  if (work.gate_up.matrix.bias != nullptr) {
    move_members(gate_and_up, gate_and_up, first, Move::kStay, stream);
  }
  const Rows activated = rows_in(work.narrow, work.gate_up.outputs());
  apply_epilogue({.out = activated,
                  .in = gate_and_up,
                  .activation = work.activation,
                  .gated = work.gate_up.use == WeightUse::kGated},
                 work.assignments, stream);

  const Grouping second = with_matrices(work.grouping, work.down);
  const Rows sums = rows_in(work.wide, work.down.matrix.rows);
  const Rows outputs = rows_in(work.narrow, sums.width);
  TRY(multiply(sums, activated, work.down, second, stream));
  move_members(outputs, sums, second, Move::kUnsort, stream);
  return outputs;
}

ExpertSlab GroupedProducts::slab_for(const PackedWeight& weight) const {
  const Matrix& matrix = weight.matrix;
  if (matrix.encoding == Encoding::kFloat) return {.experts = weight.experts};
  const int32_t experts = experts_in_slab(weight);
  return {slab_.rows(matrix.type, int64_t{experts} * matrix.rows, matrix.columns), matrix.rows,
          experts};
}

Result<void> GroupedProducts::multiply(Rows out, Rows in, const PackedWeight& weight,
                                       const Grouping& grouping, cudaStream_t stream) const {
  const hopper::ProductCall call{.is_bf16 = context_.is_bf16(),
                                 .out = {out.data, out.stride},
                                 .in = {in.data, in.stride},
                                 .outputs = weight.matrix.rows,
                                 .inputs = weight.matrix.columns,
                                 .workspace = context_.workspace.data(),
                                 .multiprocessors = context_.card.multiprocessors};
  const ExpertSlab slab = slab_for(weight);
  auto* groups = groups_.data<hopper::RowGroup>();
  find_groups(groups, weight.experts, grouping, slab, stream);
  for (int32_t first = 0; first < weight.experts; first += slab.experts) {
    const int32_t count = std::min(slab.experts, weight.experts - first);
    if (slab.rows.data != nullptr) {
      expand_experts(slab, grouping.matrices + first, groups + first, count, stream);
    }
    TRY(check(hopper::multiply_groups(call, groups + first, count, stream),
              "launch CUTLASS's grouped product"));
  }
  return {};
}

Result<void> GroupedProducts::compare_with_plain(Workbench& bench,
                                                 const PackedWeight& weight) const {
  const Matrix& matrix = weight.matrix;
  const std::vector<Tile> tiles = uneven_tiles(weight.experts, context_.card.multiprocessors + 5);
  const int32_t count = tiles.back().first + tiles.back().count;
  std::vector<int32_t> members(count);
  for (int32_t i = 0; i < count; ++i) members[i] = count - 1 - i;
  const Grouping grouping{.matrices = weight.expert_table.data<Matrix>(),
                          .tiles = TRY(bench.upload(tiles)),
                          .members = TRY(bench.upload(members)),
                          .tile_count = static_cast<int32_t>(tiles.size()),
                          .tile_size = kWideTile};
  const Rows in = TRY(bench.rows(matrix.type, count, matrix.columns, Workbench::noise));
  const Rows expected = TRY(bench.zeros(matrix.type, count, matrix.rows));
  cuda::multiply({.out = expected, .in = in, .matrix = matrix, .grouping = grouping},
                 context_.card.multiprocessors, bench.stream());

  const Rows sorted = TRY(bench.zeros(matrix.type, count, matrix.columns));
  const Rows sums = TRY(bench.zeros(matrix.type, count, matrix.rows));
  const Rows actual = TRY(bench.zeros(matrix.type, count, matrix.rows));
  move_members(sorted, in, grouping, Move::kSort, bench.stream());
  TRY(multiply(sums, sorted, weight, grouping, bench.stream()));
  move_members(actual, sums, grouping, Move::kUnsort, bench.stream());
  return bench.compare(actual, expected, count);
}

}  // namespace relight::backend::cuda
