#include "worker/backend/cpu/operations/linear.h"

#include <algorithm>

#include "common/base/check.h"
#include "worker/backend/cpu/stopwatch.h"

namespace relight::backend::cpu {

Result<void> Linear::allocate(const WeightStore& store) {
  const BackendConfig& config = context_.config;
  if (config.max_loras == 0) return {};
  // A wider matrix, such as a head, takes a full batch in several passes.
  constexpr int64_t kMostValues = 16 * kMiB;
  int64_t widest = 0;
  for (const PackedWeight& weight : store.weights())
    widest = std::max(widest, weight.matrix().rows());
  capacity_ = std::max(widest, std::min(widest * config.max_rows, kMostValues));
  sums_ = TRY(context_.memory.allocate<float>(capacity_));
  replaced_ = TRY(context_.memory.allocate<float>(capacity_));
  low_rank_ =
      Rows(TRY(context_.memory.allocate<float>(int64_t{config.max_rows} * config.max_lora_rank)),
           config.max_lora_rank);
  return {};
}

void Linear::linear(Activations out, Activations in, const Weight& weight, Activation activation) {
  const int64_t rows = context_.rows();
  const Stopwatch timed(context_.profile, "linear", [&] { return packed(weight).work(rows); });
  apply(out, in, rows, weight, activation);
}

void Linear::gated_linear(Activations out, Activations in, const Weight& gate_up,
                          Activation activation) {
  const int64_t rows = context_.rows();
  const Stopwatch timed(context_.profile, "gated_linear",
                        [&] { return packed(gate_up).work(rows); });
  apply(out, in, rows, gate_up, activation);
}

void Linear::linear_all_reduce(Activations out, Activations in, const Weight& weight) {
  const int64_t rows = context_.rows();
  const Stopwatch timed(context_.profile, "linear_all_reduce",
                        [&] { return packed(weight).work(rows); });
  apply(out, in, rows, weight);
  reducer_.all_reduce(context_.values_of(out));
}

void Linear::apply(Rows out, Rows in, int64_t rows, const Weight& weight, Activation activation) {
  const PackedMatrix& matrix = packed(weight).matrix();
  Product product{.matrix = &matrix, .rows = rows, .in = in, .out = out, .activation = activation};
  find_runs(in, rows, {&weight});
  if (runs_.empty()) return multiplier_.multiply(product);
  const EvenSplit passes{rows, ceil_div(rows, capacity_ / matrix.rows())};
  for (int64_t pass = 0; pass < passes.parts; ++pass) {
    product.rows = passes.size(pass);
    product.in = in.from(passes.start(pass));
    product.out = out.from(passes.start(pass));
    apply_adapted(product, weight);
  }
}

void Linear::find_runs(Rows in, int64_t rows, AdaptedWeight target) {
  runs_.clear();
  if (adapters_.is_empty()) return;
  const auto adapter_of = [&](int64_t row) { return context_.sequence_of(in.index(row)).adapter; };
  for (int64_t begin = 0, end = 0; begin < rows; begin = end) {
    while (end < rows && adapter_of(end) == adapter_of(begin)) ++end;
    const WeightChanges* changes = adapters_.changes(in.index(begin), target);
    if (changes != nullptr) runs_.push_back({begin, end - begin, changes});
  }
}

void Linear::apply_adapted(Product product, const Weight& weight) {
  find_runs(product.in, product.rows, {&weight});
  product.addend = sum_updates(product);
  int64_t wholly_replaced = 0;
  for (const Run& run : runs_) {
    if (std::ssize(run.changes->replaced_rows) == product.matrix->rows())
      wholly_replaced += run.size;
  }
  if (wholly_replaced < product.rows) multiplier_.multiply(product);
  for (auto run = runs_.begin(); run != runs_.end(); ++run) {
    const bool is_first = std::ranges::find(runs_, run->changes, &Run::changes) == run;
    if (run->changes->replacement && is_first) replace_outputs(product, *run->changes);
  }
}

Rows Linear::sum_updates(const Product& product) {
  const Rows sums(sums_, product.matrix->rows());
  for (size_t nth = 0;; ++nth) {
    shrinks_.clear();
    expansions_.clear();
    for (const auto& [begin, size, changes] : runs_) {
      if (nth >= changes->updates.size()) continue;
      const WeightChanges::Update& update = changes->updates[nth];
      const Rows low = low_rank_.from(begin);
      const Rows out(sums[begin] + update.first_row, sums.stride);
      shrinks_.push_back(
          {.matrix = &update.a, .rows = size, .in = product.in.from(begin), .out = low});
      expansions_.push_back(
          {.matrix = &update.b, .rows = size, .in = low, .out = out, .addend = out});
    }
    if (shrinks_.empty()) return nth == 0 ? Rows() : sums;
    if (nth == 0) {
      // Adding -0 leaves every value as it is, even -0.
      context_.for_rows(product.rows, sums.stride,
                        [&](int64_t row) { std::fill_n(sums[row], sums.stride, -0.0F); });
    }
    multiplier_.multiply(shrinks_);
    multiplier_.multiply(expansions_);
  }
}

// For all of one adapter's rows at once, since a replaced head is large.
void Linear::replace_outputs(const Product& product, const WeightChanges& changes) {
  RELIGHT_CHECK(product.out.data != product.in.data);
  members_.clear();
  picks_.clear();
  for (const Run& run : runs_) {
    if (run.changes != &changes) continue;
    for (int64_t row = run.begin; row < run.begin + run.size; ++row) {
      members_.push_back(static_cast<int32_t>(row));
      picks_.push_back(static_cast<int32_t>(product.in.index(row)));
    }
  }
  const Rows outputs(replaced_, changes.replacement->outputs());
  multiplier_.multiply({.matrix = &*changes.replacement,
                        .rows = std::ssize(members_),
                        .in = Rows(product.in.data, product.in.stride, picks_.data()),
                        .out = outputs,
                        .activation = product.activation});
  context_.for_rows(std::ssize(members_), outputs.stride, [&](int64_t i) {
    float* out = product.out[members_[i]];
    const float* addend = changes.updates.empty() ? nullptr : product.addend[members_[i]];
    for (int64_t j = 0; j < outputs.stride; ++j) {
      const int32_t column = changes.replaced_rows[j];
      out[column] = addend == nullptr ? outputs[i][j] : outputs[i][j] + addend[column];
    }
  });
}

void Linear::update_embeddings(Rows hidden, const Weight& table, Token first, float scale) {
  find_runs(hidden, context_.rows(), {&table, /*is_lookup=*/true});
  expansions_.clear();
  for (const auto& [begin, size, changes] : runs_) {
    if (changes->updates.empty()) continue;
    const WeightChanges::Update& update = changes->updates.front();
    for (int64_t row = begin; row < begin + size; ++row) {
      const std::span low(low_rank_[row], update.a.columns());
      const Token token = context_.batch.tokens[row] - first;
      std::ranges::fill(low, 0.0F);
      if (token >= 0 && token < update.a.rows()) update.a.unpack_row(token, low.data());
      for (float& value : low) value *= scale;
    }
    const Rows out = hidden.from(begin);
    expansions_.push_back({.matrix = &update.b,
                           .rows = size,
                           .in = low_rank_.from(begin),
                           .out = out,
                           .addend = out});
  }
  multiplier_.multiply(expansions_);
}

}  // namespace relight::backend::cpu
