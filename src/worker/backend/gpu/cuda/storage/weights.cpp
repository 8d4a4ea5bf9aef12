#include "worker/backend/gpu/cuda/storage/weights.h"

#include <algorithm>
#include <array>

#include "worker/backend/gpu/cuda/plan/packing.h"
#include "worker/backend/gpu/cuda/runtime/card_address_space.h"

namespace relight::backend::cuda {

Result<Weights> Weights::open(Context& context) {
  auto space =
      TRY(card_address_space(context.card, context.chunk_bytes, context.services.progress));
  Weights weights(context, TRY(Arena::open("weights", std::move(space), context.services.vault)));
  TRY(context.budget.grow_weights_to(weights.bytes()));
  return weights;
}

Result<Weight*> Weights::load_matrix(std::string_view name, const MatrixSource& source,
                                     WeightUse use) {
  const Matrix matrix = TRY(store_matrices(name, std::array{&source})).front();
  PackedWeight& weight = weights_.emplace_back();
  weight.matrix = matrix;
  weight.use = use;
  return &weight;
}

Result<Weight*> Weights::load_experts(std::string_view name,
                                      std::span<const MatrixSource* const> sources, WeightUse use) {
  const std::vector<Matrix> matrices = TRY(store_matrices(name, sources));
  PackedWeight weight;
  weight.use = use;
  weight.experts = matrices.size();
  weight.matrix = {.rows = matrices.front().rows,
                   .encoding = matrices.front().encoding,
                   .type = matrices.front().type};
  for (const Matrix& matrix : matrices) {
    weight.matrix.columns = std::max(weight.matrix.columns, matrix.columns);
    if (matrix.input_order != nullptr) weight.matrix.input_order = matrix.input_order;
  }
  TRY(publish(weight.expert_table, matrices));
  return &weights_.emplace_back(std::move(weight));
}

Result<Vector> Weights::load_vector(std::string_view name, int64_t size,
                                    FunctionRef<void(std::span<float>)> fill) {
  const std::byte* start = TRY(store(name, size * sizeof(float), [&](std::byte* span) {
    std::vector<float> values(size);
    fill(values);
    return context_->stream.copy_now(span, values.data(), size * sizeof(float));
  }));
  return Vector{reinterpret_cast<const float*>(start), size};
}

Result<void> Weights::seal() {
  writer_ = MatrixWriter(*context_);
  return arena_.protect(Access::kReadOnly);
}

// `write` must have finished when it returns, because the span then counts as complete.
Result<std::byte*> Weights::store(std::string_view name, size_t bytes,
                                  FunctionRef<Result<void>(std::byte*)> write) {
  if (!arena_.contains(name)) {
    TRY(context_->budget.grow_weights_to(round_up(arena_.used_bytes(), Arena::kAlignment) + bytes));
  }
  const Arena::Span span = TRY(arena_.claim(name, bytes));
  if (!span.complete) {
    TRY(write(span.data));
    arena_.mark_complete(name);
  }
  context_->services.progress.advance();
  return span.data;
}

Result<std::vector<Matrix>> Weights::store_matrices(std::string_view name,
                                                    std::span<const MatrixSource* const> sources) {
  std::vector<size_t> offsets = {0};
  for (const MatrixSource* source : sources) {
    offsets.push_back(offsets.back() + packed_layout(source->layout()).bytes);
  }
  const std::byte* start = TRY(store(name, offsets.back(), [&](std::byte* span) -> Result<void> {
    for (size_t i = 0; i < sources.size(); ++i) TRY(writer_.write(*sources[i], span + offsets[i]));
    return {};
  }));
  std::vector<Matrix> matrices(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    matrices[i] = view_of(sources[i]->layout(), context_->config.dtype, start + offsets[i]);
  }
  return matrices;
}

// A table holds this worker's addresses, so it cannot live in the arena.
Result<void> Weights::publish(DeviceBuffer& table, const std::vector<Matrix>& matrices) {
  const size_t bytes = matrices.size() * sizeof(Matrix);
  TRY(table.reserve(context_->budget, bytes));
  return context_->stream.copy_now(table.data(), matrices.data(), bytes);
}

}  // namespace relight::backend::cuda
