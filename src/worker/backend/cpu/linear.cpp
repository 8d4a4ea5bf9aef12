#include "worker/backend/cpu/linear.h"

#include "worker/backend/cpu/stopwatch.h"

namespace relight::backend::cpu {

Result<void> Linear::allocate(const WeightStore& store) {
  const BackendConfig& config = context_.config;
  if (config.max_loras == 0) return {};
  int64_t values = 0;
  for (const PackedWeight& weight : store.weights()) {
    if (weight.is_experts || weight.use == WeightUse::kTable) continue;
    values = std::max(values, weight.matrix().rows() * config.max_rows);
  }
  sums_ = TRY(context_.memory.allocate<float>(values));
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
  multiplier_.multiply({.matrix = &packed(weight).matrix(),
                        .rows = rows,
                        .in = in,
                        .out = out,
                        .addend = sum_updates(in, rows, packed(weight)),
                        .activation = activation});
}

Rows Linear::sum_updates(Rows in, int64_t rows, const PackedWeight& weight) {
  if (weight.updates.empty()) return {};
  const Rows sums(sums_, weight.matrix().rows());
  for (int nth = 0;; ++nth) {
    list_updates(in, rows, weight, nth, sums);
    if (shrinks_.empty()) return nth == 0 ? Rows() : sums;
    if (nth == 0) {
      // Adding -0 leaves every value as it is, even -0.
      context_.for_rows(rows, sums.stride,
                        [&](int64_t row) { std::fill_n(sums[row], sums.stride, -0.0F); });
    }
    multiplier_.multiply(shrinks_);
    multiplier_.multiply(expansions_);
  }
}

void Linear::list_updates(Rows in, int64_t rows, const PackedWeight& weight, int nth, Rows sums) {
  shrinks_.clear();
  expansions_.clear();
  for (int64_t begin = 0, end = 0; begin < rows; begin = end) {
    const int32_t adapter = context_.sequence_of(in.index(begin)).adapter;
    while (end < rows && context_.sequence_of(in.index(end)).adapter == adapter) ++end;
    int seen = 0;
    for (const LowRankUpdate& update : weight.updates) {
      if (update.adapter != adapter || seen++ != nth) continue;
      const Rows low = low_rank_.from(begin);
      const Rows out(sums[begin] + update.first_row, sums.stride);
      shrinks_.push_back(
          {.matrix = &update.a, .rows = end - begin, .in = in.from(begin), .out = low});
      expansions_.push_back(
          {.matrix = &update.b, .rows = end - begin, .in = low, .out = out, .addend = out});
    }
  }
}

}  // namespace relight::backend::cpu
