#include "worker/backend/gpu/cuda/weights.h"

#include <algorithm>
#include <array>
#include <thread>

#include "common/base/check.h"
#include "common/base/machine.h"
#include "worker/backend/gpu/cuda/plan/packing.h"
#include "worker/backend/gpu/cuda/runtime/card_address_space.h"

namespace relight::backend::cuda {
namespace {

constexpr int64_t kStagingBytes = 64 * kMiB;
constexpr int64_t kBytesWorthAThread = kMiB / 4;
constexpr int kMaxPackingThreads = 16;

void pack_in_parallel(const MatrixSource& source, DType type, int64_t first, int64_t count,
                      std::byte* values, MatrixTail& tail) {
  static const int64_t max_threads = std::min(usable_cpu_count(), kMaxPackingThreads);
  const int64_t row_bytes = packed_layout(source.layout()).row_bytes;
  const int64_t share =
      std::max(ceil_div(count, max_threads), ceil_div(kBytesWorthAThread, row_bytes));
  const auto pack = [&](int64_t done) {
    pack_rows(source, type, first + done, std::min(share, count - done), values + done * row_bytes,
              tail);
  };
  std::vector<std::jthread> helpers;
  for (int64_t done = share; done < count; done += share) helpers.emplace_back(pack, done);
  pack(0);
}

LoraPart& part_for(PackedWeight& weight, int32_t first_row, int32_t rows) {
  for (LoraPart& part : weight.lora) {
    if (part.first_row == first_row && part.rows == rows) return part;
  }
  return weight.lora.emplace_back(LoraPart{.first_row = first_row, .rows = rows});
}

}  // namespace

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

Result<void> Weights::load_lora(std::string_view name, Weight& base, const LoraUpdate& update) {
  auto& weight = static_cast<PackedWeight&>(base);
  if (weight.experts > 0 || weight.use == WeightUse::kTable) {
    return configuration_error("{} adapts experts or a token table, which is not supported.", name);
  }
  if (update.a->layout().rows > context_->config.max_lora_rank) {
    return configuration_error("{} has rank {}, and --max-lora-rank is {}.", name,
                               update.a->layout().rows, context_->config.max_lora_rank);
  }
  const std::vector<Matrix> pair = TRY(store_matrices(name, std::array{update.a, update.b}));
  const size_t index =
      adapter_indices_.try_emplace(update.adapter, adapter_indices_.size()).first->second;
  LoraPart& part = part_for(weight, update.first_row, pair[1].rows);
  part.a.resize(adapter_indices_.size());
  part.b.resize(adapter_indices_.size());
  part.a[index] = pair[0];
  part.b[index] = pair[1];
  part.b[index].gain = update.scale;
  return {};
}

Result<void> Weights::seal() {
  for (PackedWeight& weight : weights_) {
    for (LoraPart& part : weight.lora) {
      part.a.resize(adapter_indices_.size());
      part.b.resize(adapter_indices_.size());
      TRY(publish(part.a_table, part.a));
      TRY(publish(part.b_table, part.b));
    }
  }
  staging_ = {};
  sealed_ = true;
  return arena_.protect(Access::kReadOnly);
}

int64_t Weights::room_for_adapters() const {
  constexpr int64_t kMostParts = 3;
  int64_t values_a_rank = 0;
  for (const PackedWeight& weight : weights_) {
    if (weight.use == WeightUse::kTable || weight.experts > 0) continue;
    values_a_rank += weight.matrix.rows + kMostParts * weight.matrix.columns;
  }
  const BackendConfig& config = context_->config;
  return values_a_rank * round_up(config.max_lora_rank, kRun) * config.max_loras *
         static_cast<int64_t>(size_of(config.dtype));
}

// `write` must have finished when it returns, because the span then counts as complete.
Result<std::byte*> Weights::store(std::string_view name, size_t bytes,
                                  FunctionRef<Result<void>(std::byte*)> write) {
  if (!arena_.contains(name)) {
    TRY(context_->budget.grow_weights_to(round_up(arena_.used_bytes(), Arena::kAlignment) + bytes));
  }
  const Arena::Span span = TRY(arena_.claim(name, bytes));
  if (!span.complete) {
    if (std::exchange(sealed_, false)) TRY(arena_.protect(Access::kReadWrite));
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
    for (size_t i = 0; i < sources.size(); ++i) TRY(write_matrix(*sources[i], span + offsets[i]));
    return {};
  }));
  std::vector<Matrix> matrices(sources.size());
  for (size_t i = 0; i < sources.size(); ++i) {
    matrices[i] = view_of(sources[i]->layout(), context_->config.dtype, start + offsets[i]);
  }
  return matrices;
}

Result<void> Weights::write_matrix(const MatrixSource& source, std::byte* start) {
  const MatrixLayout& layout = source.layout();
  const PackedLayout packed = packed_layout(layout);
  const int64_t piece = std::min(layout.rows, ceil_div(kStagingBytes, packed.row_bytes));
  TRY(staging_.reserve(piece * packed.row_bytes));
  MatrixTail tail = start_tail(layout);
  for (int64_t first = 0; first < layout.rows; first += piece) {
    const int64_t count = std::min(piece, layout.rows - first);
    pack_in_parallel(source, context_->config.dtype, first, count, staging_.data(), tail);
    TRY(context_->stream.copy_now(start + first * packed.row_bytes, staging_.data(),
                                  count * packed.row_bytes));
    context_->services.progress.advance();
  }
  return context_->stream.copy_now(start + packed.scales, tail.data(), tail.size());
}

// A table holds this worker's addresses, so it cannot live in the arena.
Result<void> Weights::publish(DeviceBuffer& table, const std::vector<Matrix>& matrices) {
  const size_t bytes = matrices.size() * sizeof(Matrix);
  TRY(table.reserve(context_->budget, bytes));
  return context_->stream.copy_now(table.data(), matrices.data(), bytes);
}

}  // namespace relight::backend::cuda
