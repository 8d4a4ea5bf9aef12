#include "worker/backend/cpu/storage/weights.h"

#include <cmath>

namespace relight::backend::cpu {

Work PackedWeight::work(int64_t rows, int32_t top_k) const {
  const auto count = static_cast<double>(matrices.size());
  const double chance_unused = std::pow(1 - top_k / count, rows);
  return {.bytes = matrix().bytes() * count * (1 - chance_unused),
          .operations = {
              {matrix().encoding(), 2.0 * matrix().rows() * matrix().columns() * rows * top_k}}};
}

Result<WeightStore> WeightStore::open(Context& context, Vault& vault) {
  return WeightStore(context, TRY(Arena::open("weights", TRY(host_address_space()), vault)));
}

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
  TRY(place(name, weight.matrices, sources));
  return &weights_.emplace_back(std::move(weight));
}

Result<Vector> WeightStore::load_vector(std::string_view name, int64_t size,
                                        FunctionRef<void(std::span<float>)> fill) {
  const Arena::Span span = TRY(claim(name, size * sizeof(float)));
  auto* values = reinterpret_cast<float*>(span.data);
  if (!span.complete) {
    fill(std::span(values, size));
    arena_.mark_complete(name);
  }
  context_->progress.advance();
  return Vector{.data = values, .size = size};
}

Result<Arena::Span> WeightStore::claim(std::string_view name, size_t bytes) {
  TRY(context_->memory.charge(Purpose::kWeights, round_up(bytes, Arena::kAlignment)));
  const Arena::Span span = TRY(arena_.claim(name, bytes));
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

Result<void> WeightStore::place(std::string_view name, std::span<PackedMatrix> matrices,
                                std::span<const MatrixSource* const> sources) {
  size_t bytes = 0;
  for (const PackedMatrix& matrix : matrices) bytes += matrix.bytes();
  const Arena::Span span = TRY(claim(name, bytes));
  std::byte* next = span.data;
  for (size_t i = 0; i < matrices.size(); ++i) {
    matrices[i].place_at(std::exchange(next, next + matrices[i].bytes()));
    if (span.complete) continue;
    matrices[i].pack_column_scales(*sources[i]);
    context_->for_each(matrices[i].panels(), [&](int64_t panel, int /*thread*/) {
      matrices[i].pack_panel(panel, *sources[i]);
    });
  }
  arena_.mark_complete(name);
  context_->progress.advance();
  return {};
}

}  // namespace relight::backend::cpu
