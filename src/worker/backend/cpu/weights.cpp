#include "worker/backend/cpu/weights.h"

#include <array>
#include <cmath>

#include "common/base/check.h"

namespace relight::backend::cpu {

Work PackedWeight::work(int64_t rows, int32_t top_k) const {
  const auto count = static_cast<double>(matrices.size());
  const double chance_unused = std::pow(1 - top_k / count, rows);
  return {.bytes = matrix().bytes() * count * (1 - chance_unused),
          .operations = {
              {matrix().encoding(), 2.0 * matrix().rows() * matrix().columns() * rows * top_k}}};
}

Result<WeightStore> WeightStore::open(Context& context, Vault& vault) {
  Arena model = TRY(Arena::open("weights", TRY(host_address_space()), vault));
  Arena adapters = TRY(Arena::open("weights.adapters", TRY(host_address_space()), vault));
  return WeightStore(context, std::move(model), std::move(adapters));
}

WeightStore::WeightStore(Context& context, Arena model, Arena adapters)
    : context_(&context), model_(std::move(model)), adapters_(std::move(adapters)) {}

Result<Weight*> WeightStore::load_matrix(std::string_view name, const MatrixSource& source,
                                         WeightUse use) {
  const MatrixSource* only = &source;
  return load(name, {&only, 1}, use, /*is_experts=*/false);
}

Result<Weight*> WeightStore::load_experts(std::string_view name,
                                          std::span<const MatrixSource* const> sources,
                                          WeightUse use) {
  return load(name, sources, use, /*is_experts=*/true);
}

Result<Weight*> WeightStore::load(std::string_view name,
                                  std::span<const MatrixSource* const> sources, WeightUse use,
                                  bool is_experts) {
  PackedWeight weight;
  weight.use = use;
  weight.is_experts = is_experts;
  for (const MatrixSource* source : sources) {
    if (use == WeightUse::kTable && !source->layout().input_order.empty()) {
      return configuration_error("{} is quantized in activation order, which a table cannot be.",
                                 name);
    }
    weight.matrices.emplace_back(source->layout(), use, context_->kernels);
  }
  TRY(place(model_, name, weight.matrices, sources));
  return &weights_.emplace_back(std::move(weight));
}

Result<Vector> WeightStore::load_vector(std::string_view name, int64_t size,
                                        FunctionRef<void(std::span<float>)> fill) {
  const Arena::Span span = TRY(claim(model_, name, size * sizeof(float)));
  auto* values = reinterpret_cast<float*>(span.data);
  if (!span.complete) {
    fill(std::span(values, size));
    model_.mark_complete(name);
  }
  context_->progress.advance();
  return Vector{.data = values, .size = size};
}

Result<void> WeightStore::load_lora(std::string_view name, Weight& base, const LoraUpdate& update) {
  auto& weight = static_cast<PackedWeight&>(base);
  if (weight.is_experts || weight.use == WeightUse::kTable) {
    return configuration_error("{} adapts experts or an embedding table, which is not supported.",
                               name);
  }
  if (context_->config.max_loras == 0 || update.a->layout().rows > context_->config.max_lora_rank) {
    return configuration_error("{} needs --enable-lora and a --max-lora-rank of at least {}.", name,
                               update.a->layout().rows);
  }
  RELIGHT_CHECK(update.first_row + update.b->layout().rows <= weight.matrix().rows());
  std::array matrices = {
      PackedMatrix(update.a->layout(), WeightUse::kLinear, context_->kernels),
      PackedMatrix(update.b->layout(), WeightUse::kLinear, context_->kernels, update.scale)};
  TRY(adapters_.protect(Access::kReadWrite));
  TRY(place(adapters_, name, matrices, std::array{update.a, update.b}));
  // An earlier attempt at this adapter may have got this far.
  std::erase_if(weight.updates, [&](const LowRankUpdate& earlier) {
    return earlier.adapter == update.adapter && earlier.first_row == update.first_row;
  });
  weight.updates.push_back({update.adapter, update.first_row, matrices[0], matrices[1]});
  return {};
}

Result<void> WeightStore::protect() {
  TRY(model_.protect(Access::kReadOnly));
  return adapters_.protect(Access::kReadOnly);
}

int64_t WeightStore::bytes_for_more_adapters() const {
  constexpr int kMostFused = 3;  // Q, K and V each have an `a` of their own.
  const BackendConfig& config = context_->config;
  int64_t values = 0;
  for (const PackedWeight& weight : weights_) {
    if (weight.is_experts || weight.use == WeightUse::kTable) continue;
    values += (kMostFused * weight.matrix().columns() + weight.matrix().rows()) *
              round_up(config.max_lora_rank, kPanelWidth);
  }
  const auto all = static_cast<int64_t>(config.max_loras * values * size_of(config.dtype));
  return std::max<int64_t>(all - static_cast<int64_t>(adapters_.used_bytes()), 0);
}

Result<Arena::Span> WeightStore::claim(Arena& arena, std::string_view name, size_t bytes) {
  TRY(context_->memory.charge(Purpose::kWeights, round_up(bytes, Arena::kAlignment)));
  const Arena::Span span = TRY(arena.claim(name, bytes));
  if (!span.complete) {
    // The huge pages that begin in this span; the one before them began in an earlier span.
    const size_t skipped = -reinterpret_cast<uintptr_t>(span.data) % kHugePage;
    const size_t pages = bytes > skipped ? ceil_div(bytes - skipped, kHugePage) : 0;
    context_->for_each(pages, [&](int64_t page, int /*thread*/) {
      request_huge_page(span.data + skipped + page * kHugePage);
    });
  }
  return span;
}

Result<void> WeightStore::place(Arena& arena, std::string_view name,
                                std::span<PackedMatrix> matrices,
                                std::span<const MatrixSource* const> sources) {
  size_t bytes = 0;
  for (const PackedMatrix& matrix : matrices) bytes += matrix.bytes();
  const Arena::Span span = TRY(claim(arena, name, bytes));
  std::byte* next = span.data;
  for (size_t i = 0; i < matrices.size(); ++i) {
    matrices[i].place_at(std::exchange(next, next + matrices[i].bytes()));
    if (span.complete) continue;
    context_->for_each(matrices[i].panels(), [&](int64_t panel, int /*thread*/) {
      matrices[i].pack_panel(panel, *sources[i]);
    });
  }
  arena.mark_complete(name);
  context_->progress.advance();
  return {};
}

}  // namespace relight::backend::cpu
