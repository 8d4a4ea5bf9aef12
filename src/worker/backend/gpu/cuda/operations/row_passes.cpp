#include "worker/backend/gpu/cuda/operations/row_passes.h"

#include "worker/backend/gpu/cuda/kernels/lookup.h"
#include "worker/backend/gpu/cuda/kernels/rows.h"
#include "worker/backend/gpu/cuda/storage/weights.h"

namespace relight::backend::cuda {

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
  embed_tokens(embedding, context_.step.rows(), context_.stream);
  if (changes != nullptr) linear_.update_embeddings(embedding, *changes);
  context_.sum_over_ranks(hidden);
}

void RowPasses::add_positions(Activations hidden, const Weight& table) {
  add_position_rows(context_.rows(hidden), packed(table).matrix, context_.step.rows(),
                    context_.stream);
}

void RowPasses::add_norm(Activations hidden, Activations residual, const Norm& norm, Join join) {
  normalize(context_.rows(hidden), context_.rows(hidden), context_.rows(residual), norm, join,
            context_.step.plan.rows, context_.stream, adapted(norm));
}

void RowPasses::norm_into(Activations out, Activations in, const Norm& norm) {
  normalize(context_.rows(out), context_.rows(in), {}, norm, {}, context_.step.plan.rows,
            context_.stream, adapted(norm));
}

AdaptedNorm RowPasses::adapted(const Norm& norm) const {
  return {.adapters = context_.step.rows().adapters,
          .scales = adapters_.replacements(norm.scale),
          .biases = adapters_.replacements(norm.bias)};
}

void RowPasses::add(Activations sum, Activations term, float scale) {
  add_rows(context_.rows(sum), context_.rows(term), scale, context_.step.plan.rows,
           context_.stream);
}

void RowPasses::multiply(Activations product, Activations factor) {
  multiply_rows(context_.rows(product), context_.rows(factor), context_.step.plan.rows,
                context_.stream);
}

}  // namespace relight::backend::cuda
