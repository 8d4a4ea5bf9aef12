#include "worker/backend/gpu/storage/weights.h"

#include <algorithm>
#include <array>

#include "worker/backend/gpu/plan/packing.h"

namespace relight::backend::gpu {

Result<Weights> Weights::open(Context& context) {
  Weights weights(context, TRY(context.memory.open_spans("weights")));
  TRY(context.memory.budget.grow_weights_to(weights.bytes()));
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
    if (matrix.bias != nullptr) weight.matrix.bias = matrix.bias;
  }
  TRY(publish(weight.expert_table, matrices));
  return &weights_.emplace_back(std::move(weight));
}

Result<Vector> Weights::load_vector(std::string_view name, int64_t size,
                                    FunctionRef<void(std::span<float>)> fill) {
  const std::byte* start = TRY(store(name, size * sizeof(float), [&](std::byte* span) {
    std::vector<float> values(size);
    fill(values);
    return context_->queue.write_now(span, values.data(), size * sizeof(float));
  }));
  return Vector{reinterpret_cast<const float*>(start), size};
}

Result<void> Weights::seal() {
  writer_ = MatrixWriter(*context_);
  return arena_->seal();
}

// `write` must have finished when it returns, because the span then counts as complete.
Result<std::byte*> Weights::store(std::string_view name, size_t bytes,
                                  FunctionRef<Result<void>(std::byte*)> write) {
  TRY(context_->memory.budget.grow_weights_to(arena_->bytes_with(name, bytes)));
  const Arena::Span span = TRY(arena_->claim(name, bytes));
  if (!span.complete) {
    TRY(write(span.data));
    TRY(arena_->mark_complete(name));
  }
  context_->services.progress.advance();
  return span.data;
}

Result<std::vector<Matrix>> Weights::store_matrices(std::string_view name,
                                                    std::span<const MatrixSource* const> sources) {
  const Packing packing = context_->traits.packing;
  std::vector<size_t> offsets = {0};
  for (const MatrixSource* source : sources) {
    offsets.push_back(offsets.back() + packed_layout(source->layout(), packing).bytes);
  }
  if (sources.size() > 1 && offsets.back() > context_->memory.largest_span()) {
    const size_t half = sources.size() / 2;
    std::vector<Matrix> matrices =
        TRY(store_matrices(fmt::format("{}<", name), sources.first(half)));
    const std::vector<Matrix> rest =
        TRY(store_matrices(fmt::format("{}>", name), sources.subspan(half)));
    matrices.insert(matrices.end(), rest.begin(), rest.end());
    return matrices;
  }
  const std::byte* start = TRY(store(name, offsets.back(), [&](std::byte* span) -> Result<void> {
    for (size_t i = 0; i < sources.size(); ++i) TRY(writer_.write(*sources[i], span + offsets[i]));
    return {};
  }));
  std::vector<Matrix> matrices(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    matrices[i] = view_of(sources[i]->layout(), packing, start + offsets[i]);
  }
  return matrices;
}

// A table holds this worker's addresses, so it cannot live in the arena.
Result<void> Weights::publish(DeviceBuffer& table, const std::vector<Matrix>& matrices) {
  const size_t bytes = matrices.size() * sizeof(Matrix);
  TRY(table.reserve(context_->memory, bytes));
  return context_->queue.write_now(table.data(), matrices.data(), bytes);
}

}  // namespace relight::backend::gpu
