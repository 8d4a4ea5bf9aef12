#include "worker/backend/gpu/operations/row_passes.h"

#include "worker/backend/gpu/storage/weights.h"

namespace relight::backend::gpu {

void RowPasses::embed(Activations hidden, Activations residual, const Weight& table, float scale) {
  const BackendConfig& config = context_.config;
  const int32_t share = ceil_div(config.vocabulary, config.tensor_ranks);
  const WeightChanges* changes = adapters_.changes({&table, /*is_lookup=*/true});
  const Embedding embedding{.hidden = context_.rows(hidden),
                            .residual = context_.rows(residual),
                            .table = packed(table).matrix,
                            .first_token = config.tensor_rank * share,
                            .scale = scale,
                            .last_tokens = sampler_.last_tokens(),
                            .replacements = changes == nullptr ? nullptr : changes->replacements};
  context_.kernels.embed_tokens(embedding, context_.step.rows());
  if (changes != nullptr) linear_.update_embeddings(embedding, *changes);
  context_.sum_over_ranks(hidden);
}

void RowPasses::add_positions(Activations hidden, const Weight& table, Vector second_type) {
  const Rows all = context_.rows(hidden);
  context_.kernels.add_position_rows(all, packed(table).matrix, context_.step.rows());
  if (!second_type) return;
  // A step with pairs is pooled, and so is never a graph.
  for (const auto [first_row, count] : context_.step.plan.second_segments) {
    Rows segment = all;
    segment.data = static_cast<std::byte*>(all.data) + first_row * all.stride * size_of(all.type);
    context_.kernels.add_rows(
        segment, {const_cast<float*>(second_type.data), DType::kF32, all.width, 0}, 1, count);
  }
}

void RowPasses::add_norm(Activations hidden, Activations residual, const Norm& norm, Join join) {
  const Stopwatch timed(context_.laps, "add_norm");
  context_.kernels.normalize(context_.rows(hidden), context_.rows(hidden), context_.rows(residual),
                             norm, join, context_.step.plan.rows, adapted(norm));
}

void RowPasses::norm_into(Activations out, Activations in, const Norm& norm) {
  context_.kernels.normalize(context_.rows(out), context_.rows(in), {}, norm, {},
                             context_.step.plan.rows, adapted(norm));
}

AdaptedNorm RowPasses::adapted(const Norm& norm) const {
  return {.adapters = context_.step.rows().adapters,
          .scales = adapters_.replacements(norm.scale),
          .biases = adapters_.replacements(norm.bias)};
}

void RowPasses::add(Activations sum, Activations term, float scale) {
  context_.kernels.add_rows(context_.rows(sum), context_.rows(term), scale,
                            context_.step.plan.rows);
}

void RowPasses::multiply(Activations product, Activations factor) {
  context_.kernels.multiply_rows(context_.rows(product), context_.rows(factor),
                                 context_.step.plan.rows);
}

void RowPasses::copy_into(Activations out, int32_t first_column, Activations in) {
  context_.kernels.copy_rows(columns_of(context_.rows(out), first_column, in.width),
                             context_.rows(in), context_.step.plan.rows);
}

void RowPasses::copy_row(Activations out, int32_t row, Activations in, int32_t from) {
  context_.kernels.copy_rows(rows_from(context_.rows(out), row), rows_from(context_.rows(in), from),
                             1);
}

}  // namespace relight::backend::gpu
