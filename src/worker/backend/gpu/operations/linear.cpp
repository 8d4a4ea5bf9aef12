#include "worker/backend/gpu/operations/linear.h"

#include "common/base/check.h"

namespace relight::backend::gpu {

Result<void> Linear::reserve(const Weights& weights) {
  const BackendConfig& config = context_.config;
  Memory& memory = context_.memory;
  const auto all_rows = [&](DType type, int32_t width) {
    return rows_bytes(type, config.max_rows, width);
  };
  TRY(low_rank_.reserve(memory, all_rows(context_.traits.row_type, config.max_lora_rank)));
  for (const PackedWeight& weight : weights.all()) {
    if (weight.experts > 0) continue;
    const Matrix& matrix = weight.matrix;
    if (weight.use == WeightUse::kGated) {
      TRY(gate_and_up_.reserve(memory, all_rows(context_.traits.row_type, matrix.rows)));
    }
    if (matrix.input_order != nullptr) {
      TRY(arranged_.reserve(memory, all_rows(context_.traits.row_type, matrix.columns)));
    }
  }
  return context_.products.reserve(weights.all());
}

void Linear::linear(Activations out, Activations in, const Weight& weight, Activation activation) {
  const Stopwatch timed(context_.laps, "linear",
                        [&] { return work_of(packed(weight), context_.step.plan.rows); });
  apply(context_.rows(out), context_.rows(in), packed(weight), activation, context_.step);
}

void Linear::gated_linear(Activations out, Activations in, const Weight& gate_up,
                          Activation activation) {
  const Stopwatch timed(context_.laps, "gated_linear",
                        [&] { return work_of(packed(gate_up), context_.step.plan.rows); });
  apply_gated(context_.rows(out), context_.rows(in), packed(gate_up), activation, context_.step);
}

void Linear::linear_all_reduce(Activations out, Activations in, const Weight& weight) {
  linear(out, in, weight, Activation::kNone);
  context_.sum_over_ranks(out);
}

void Linear::apply(Rows out, Rows in, const PackedWeight& weight, Activation activation,
                   const Step& step) {
  apply_through(out, {.out = out, .activation = activation}, in, weight, step);
}

void Linear::apply_gated(Rows out, Rows in, const PackedWeight& weight, Activation activation,
                         const Step& step) {
  RELIGHT_CHECK(weight.matrix.rows == 2 * out.width);
  apply_through(gate_and_up_.rows(out.type, step.plan.rows, weight.matrix.rows),
                {.out = out, .activation = activation, .gated = true}, in, weight, step);
}

void Linear::update_embeddings(const Embedding& embedding, const WeightChanges& changes) {
  const Step& step = context_.step;
  if (step.plan.adapter_tiles.count == 0) return;
  for (const WeightChanges::Update& update : changes.updates) {
    context_.kernels.embed_by_adapter(low_rank(), update.a, embedding, step.rows());
    expand(embedding.hidden, update, step.plan.adapter_tiles.in(step.packet));
  }
}

void Linear::project(Rows out, Rows in, const PackedWeight& weight, int32_t count,
                     const Grouping& adapters) {
  const Stopwatch timed(context_.laps, "logits", [&] { return work_of(weight, count); });
  finish(context_.products.start(in_order(out, in, weight.matrix, count)), count);
  const WeightChanges* changes = adapters_.changes({&weight});
  if (changes != nullptr && adapters.tile_count > 0) adapt(out, in, *changes, adapters);
}

void Linear::project_alike(Rows out, Rows in, const Matrix& matrix, int32_t count) {
  context_.products.multiply(in_order(out, in, matrix, count));
}

void Linear::apply_through(Rows sums, const Epilogue& wanted, Rows in, const PackedWeight& weight,
                           const Step& step) {
  const int32_t count = step.plan.rows;
  const Product product = in_order(sums, in, weight.matrix, count);
  const WeightChanges* changes = adapters_.changes({&weight});
  const bool adapted = changes != nullptr && step.plan.adapter_tiles.count > 0;
  if (!adapted && context_.products.multiply_through(product, wanted)) return;
  Epilogue rest = context_.products.start(product);
  if (adapted) {
    // Updates add to sums that have been scaled, and a replacement brings its own bias.
    if (rest.row_scales != nullptr || changes->replacements != nullptr) {
      finish(rest, count);
      rest = {.in = sums};
    }
    adapt(sums, in, *changes, step.plan.adapter_tiles.in(step.packet));
  }
  rest.out = wanted.out;
  rest.activation = wanted.activation;
  rest.gated = wanted.gated;
  finish(rest, count);
}

Product Linear::in_order(Rows out, Rows in, const Matrix& matrix, int32_t count) {
  RELIGHT_CHECK(out.width == matrix.rows);
  const Product product{.out = out, .in = in, .matrix = matrix, .count = count};
  if (matrix.input_order == nullptr) {
    RELIGHT_CHECK(in.width == matrix.columns);
    return product;
  }
  return context_.products.arrange_inputs(arranged_.rows(in.type, count, matrix.columns), product);
}

void Linear::adapt(Rows out, Rows in, const WeightChanges& changes, const Grouping& tiles) {
  const auto multiply_by = [&](const Matrix* table, int32_t most_rows, Rows to) {
    Product product{.out = to,
                    .in = in,
                    .matrix = {.rows = most_rows, .type = context_.config.dtype},
                    .grouping = tiles};
    product.grouping.matrices = table;
    context_.products.multiply(product);
  };
  if (changes.replacements != nullptr)
    multiply_by(changes.replacements, changes.most_replaced, out);
  for (const WeightChanges::Update& update : changes.updates) {
    multiply_by(update.a, low_rank().width, low_rank());
    expand(out, update, tiles);
  }
}

Rows Linear::low_rank() const {
  const BackendConfig& config = context_.config;
  return low_rank_.rows(context_.traits.row_type, config.max_rows, config.max_lora_rank);
}

void Linear::expand(Rows out, const WeightChanges::Update& update, Grouping tiles) {
  tiles.matrices = update.b;
  context_.products.multiply({.out = columns_of(out, update.first_row, update.rows),
                              .in = low_rank(),
                              .matrix = {.rows = update.rows, .type = context_.config.dtype},
                              .grouping = tiles,
                              .accumulate = true});
}

void Linear::finish(const Epilogue& epilogue, int32_t count) {
  if (epilogue.changes_values()) context_.kernels.apply_epilogue(epilogue, count);
}

}  // namespace relight::backend::gpu
