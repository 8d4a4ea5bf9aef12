#include "worker/backend/gpu/operations/experts.h"

#include <algorithm>

#include "common/base/check.h"

namespace relight::backend::gpu {
namespace {

// The widest of each, over a model's layers.
struct Widths {
  int32_t experts = 0;
  int32_t products = 0;
  int32_t activated = 0;
  int32_t arranged = 0;
};

Widths measure(const Weights& weights) {
  Widths widths;
  const auto widen = [](int32_t& width, int32_t other) { width = std::max(width, other); };
  for (const PackedWeight& weight : weights.all()) {
    if (weight.experts == 0 || weight.use == WeightUse::kByHead) continue;
    widen(widths.experts, weight.experts);
    widen(widths.products, weight.matrix.rows);
    widen(widths.activated, weight.outputs());
    if (weight.matrix.input_order != nullptr) widen(widths.arranged, weight.matrix.columns);
  }
  return widths;
}

}  // namespace

Result<void> ExpertMixer::reserve(const Weights& weights) {
  constexpr int64_t kPassBytes = 512 * kMiB;
  constexpr int64_t kUsualTopK = 8;
  const Widths widths = measure(weights);
  if (widths.experts == 0) return {};
  if (widths.experts > kMaxExperts) {
    return configuration_error("The model has {} experts in a layer, and a GPU serves at most {}.",
                               widths.experts, kMaxExperts);
  }
  const DType type = context_.traits.row_type;
  const int32_t rows = context_.config.max_rows;
  const int64_t bytes_each =
      rows_bytes(type, 1, widths.products + widths.activated + widths.arranged);
  capacity_ =
      std::max<int64_t>(widths.experts, std::min(kPassBytes / bytes_each, kUsualTopK * rows));

  for (const PackedWeight& weight : weights.all()) {
    if (weight.experts == 0 || weight.use == WeightUse::kByHead) continue;
    TRY(context_.products.reserve_grouped(weight, capacity_));
  }
  Memory& memory = context_.memory;
  TRY(logits_.reserve(memory, rows_bytes(DType::kF32, rows, widths.experts)));
  TRY(choices_.reserve(memory, capacity_ * sizeof(int32_t)));
  TRY(shares_.reserve(memory, capacity_ * sizeof(float)));
  TRY(tiles_.reserve(memory, capacity_ * sizeof(Tile)));
  TRY(members_.reserve(memory, capacity_ * sizeof(int32_t)));
  TRY(arranged_.reserve(memory, rows_bytes(type, capacity_, widths.arranged)));
  TRY(products_.reserve(memory, rows_bytes(type, capacity_, widths.products)));
  TRY(activated_.reserve(memory, rows_bytes(type, capacity_, widths.activated)));
  TRY(shared_out_.reserve(memory, rows_bytes(type, rows, widths.activated)));
  return shared_gate_.reserve(memory, rows_bytes(DType::kF32, rows, 1));
}

void ExpertMixer::mix(Activations out, Activations in, const Experts& experts) {
  const Stopwatch timed(context_.laps, "experts", [&] {
    const int32_t rows = context_.step.plan.rows;
    Work work = work_of(packed(*experts.gate_up), rows, experts.router.top_k);
    return work += work_of(packed(*experts.down), rows, experts.router.top_k);
  });
  apply(context_.rows(out), context_.rows(in), experts, context_.step);
  context_.sum_over_ranks(out);
}

void ExpertMixer::apply(Rows out, Rows in, const Experts& experts, const Step& step) {
  const int32_t count = step.plan.rows;
  const Rows logits = logits_.rows(DType::kF32, count, packed(*experts.gate_up).experts);
  const Router& router = experts.router;
  RELIGHT_CHECK(router.top_k > 0 && router.top_k <= logits.width);
  linear_.project_alike(logits, router.input.data != nullptr ? context_.rows(router.input) : in,
                        packed(*router.weight).matrix, count);
  Mixture whole{.out = out};
  if (experts.shared_gate_up != nullptr) run_shared_expert(whole, in, experts, step);

  const int32_t pass_rows = capacity_ / router.top_k;
  for (int32_t first = 0; first < count; first += pass_rows) {
    const Routing routing{.logits = rows_from(logits, first),
                          .count = std::min(pass_rows, count - first),
                          .router = router,
                          .experts = choices_.data<int32_t>(),
                          .weights = shares_.data<float>()};
    context_.kernels.route(routing);
    const Rows assignments =
        run_experts(rows_from(in, first), experts, routing,
                    {.live_count = step.rows().live_count, .first_row = first});
    context_.kernels.mix_experts({.out = rows_from(out, first),
                                  .assignments = assignments,
                                  .shared = rows_from(whole.shared, first),
                                  .shared_gate = rows_from(whole.shared_gate, first)},
                                 routing);
  }
}

void ExpertMixer::run_shared_expert(Mixture& mixture, Rows in, const Experts& experts,
                                    const Step& step) {
  const int32_t count = step.plan.rows;
  const PackedWeight& gate_up = packed(*experts.shared_gate_up);
  const Rows activated = context_.rows(experts.shared_wide);
  mixture.shared = shared_out_.rows(in.type, count, mixture.out.width);
  if (gate_up.use == WeightUse::kGated) {
    linear_.apply_gated(activated, in, gate_up, experts.activation, step);
  } else {
    linear_.apply(activated, in, gate_up, experts.activation, step);
  }
  linear_.apply(mixture.shared, activated, packed(*experts.shared_down), Activation::kNone, step);
  if (experts.shared_gate == nullptr) return;
  mixture.shared_gate = shared_gate_.rows(DType::kF32, count, 1);
  linear_.project_alike(mixture.shared_gate, in, packed(*experts.shared_gate).matrix, count);
}

Rows ExpertMixer::run_experts(Rows in, const Experts& experts, const Routing& routing,
                              ExpertTiles tiles) {
  const PackedWeight& gate_up = packed(*experts.gate_up);
  const PackedWeight& down = packed(*experts.down);
  const int32_t assignments = routing.count * routing.router.top_k;
  const ExpertTiling tiling = context_.products.tile_assignments(assignments, gate_up.experts);
  tiles.tiles = tiles_.data<Tile>();
  tiles.members = members_.data<int32_t>();
  tiles.tile_count = tiling.count;
  tiles.tile_size = tiling.size;
  context_.kernels.group_by_expert(tiles, routing);

  Grouping grouping{.tiles = tiles.tiles,
                    .members = tiles.members,
                    .tile_count = tiling.count,
                    .tile_size = tiling.size,
                    .members_per_input = routing.router.top_k};
  if (const std::optional<Rows> outputs = context_.products.run_experts(
          {in, gate_up, down, experts.activation, grouping, assignments, activated_, products_})) {
    return *outputs;
  }
  const Rows gate_and_up = products_.rows(in.type, assignments, gate_up.matrix.rows);
  const Rows activated = activated_.rows(in.type, assignments, gate_up.outputs());
  const Rows outputs = products_.rows(in.type, assignments, down.matrix.rows);
  multiply_grouped(gate_and_up, in, gate_up, grouping, routing.count);
  context_.kernels.apply_epilogue({.out = activated,
                                   .in = gate_and_up,
                                   .activation = experts.activation,
                                   .gated = gate_up.use == WeightUse::kGated},
                                  assignments);
  grouping.members_per_input = 1;
  multiply_grouped(outputs, activated, down, grouping, assignments);
  return outputs;
}

void ExpertMixer::multiply_grouped(Rows out, Rows in, const PackedWeight& weight, Grouping grouping,
                                   int32_t count) {
  grouping.matrices = weight.expert_table.data<Matrix>();
  Product product{
      .out = out, .in = in, .matrix = weight.matrix, .grouping = grouping, .count = count};
  if (weight.matrix.input_order != nullptr) {
    product = context_.products.arrange_inputs(
        arranged_.rows(in.type, capacity_, weight.matrix.columns), product);
  }
  context_.products.multiply(product);
}

}  // namespace relight::backend::gpu
