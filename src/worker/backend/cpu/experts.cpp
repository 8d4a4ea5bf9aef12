#include "worker/backend/cpu/experts.h"

#include <cmath>

#include "worker/backend/cpu/stopwatch.h"

namespace relight::backend::cpu {
namespace {

constexpr float kNotChosen = -1;

// Replaces a row's router logits with its experts' shares.
void choose_experts(std::span<float> values, const Experts& experts, const RowKernels& kernels) {
  const Largest largest = kernels.largest(values.data(), std::ssize(values));
  if (!largest.all_finite) {
    // The row's output must show it.
    std::ranges::fill(values, kNotChosen);
    values.front() = std::numeric_limits<float>::quiet_NaN();
    return;
  }
  float total =
      kernels.exponentials(values.data(), values.data(), largest.value, 1, std::ssize(values));
  // Until the end, a set sign bit marks a chosen expert.
  float chosen_total = 0;
  for (int i = 0; i < experts.top_k; ++i) {
    float* best = nullptr;
    for (float& value : values) {
      if (!std::signbit(value) && (best == nullptr || value > *best)) best = &value;
    }
    chosen_total += *best;
    *best = -*best;
  }
  if (experts.renormalize) total = chosen_total;
  for (float& value : values) value = std::signbit(value) ? -value / total : kNotChosen;
}

}  // namespace

int64_t Mixture::pass_capacity(const BackendConfig& config) {
  constexpr int64_t kEnoughForDecoding = 256;
  return std::max<int64_t>(config.max_rows, kEnoughForDecoding);
}

Result<void> Mixture::allocate(const WeightStore& store) {
  int64_t experts = 0;
  int64_t hidden = 0;
  for (const PackedWeight& weight : store.weights()) {
    const int64_t outputs = weight.matrix().outputs();
    if (weight.use == WeightUse::kGated) {
      widest_gated_ = std::max(widest_gated_, outputs);
    } else if (weight.is_experts) {
      experts = std::max(experts, std::ssize(weight.matrices));
      hidden = std::max(hidden, outputs);
    }
  }
  if (experts == 0) return {};
  Memory& memory = context_.memory;
  const int64_t rows = context_.config.max_rows;
  const int64_t pairs = pass_capacity(context_.config);
  shares_.data = TRY(memory.allocate<float>(rows * experts));
  wide_.data = TRY(memory.allocate<float>(pairs * widest_gated_));
  narrow_.data = TRY(memory.allocate<float>(pairs * hidden));
  sums_.data = TRY(memory.allocate<float>(rows * hidden));
  pair_rows_.reserve(pairs);
  pair_shares_.reserve(pairs);
  return {};
}

void Mixture::mix(Activations out, Activations in, const Experts& experts) {
  const int64_t rows = context_.rows();
  const Stopwatch timed(context_.profile, "experts", [&] {
    Work work = packed(*experts.gate_up).work(rows, experts.top_k);
    work += packed(*experts.down).work(rows, experts.top_k);
    for (const Weight* weight :
         {experts.router, experts.shared_gate_up, experts.shared_down, experts.shared_gate}) {
      if (weight != nullptr) work += packed(*weight).work(rows);
    }
    return work;
  });
  apply(out, in, rows, experts);
  reducer_.all_reduce(context_.values_of(out));
}

void Mixture::apply(Rows out, Rows in, int64_t rows, const Experts& experts) {
  const int64_t hidden = packed(*experts.down).matrix().outputs();
  shares_.stride = std::ssize(packed(*experts.down).matrices);
  wide_.stride = packed(*experts.gate_up).matrix().outputs();
  narrow_.stride = sums_.stride = hidden;

  route(in, rows, experts);
  for (int64_t next = 0; next < shares_.stride;) {
    next = plan_pass(next, in, rows, experts);
    run_pass(rows);
  }
  if (experts.shared_gate_up != nullptr) add_shared_expert(in, rows, experts);
  context_.for_rows(rows, hidden, [&](int64_t row) { std::copy_n(sums_[row], hidden, out[row]); });
}

void Mixture::route(Rows in, int64_t rows, const Experts& experts) {
  linear_.apply(shares_, in, rows, *experts.router);
  context_.for_rows(rows, sums_.stride, [&](int64_t row) {
    choose_experts(std::span(shares_[row], shares_.stride), experts, context_.kernels.rows);
    std::fill_n(sums_[row], sums_.stride, 0.0F);
  });
}

int64_t Mixture::plan_pass(int64_t first, Rows in, int64_t rows, const Experts& experts) {
  pair_rows_.clear();
  pair_shares_.clear();
  ups_.clear();
  downs_.clear();
  int64_t expert = first;
  for (; expert < shares_.stride; ++expert) {
    const int64_t begin = std::ssize(pair_rows_);
    if (begin + rows > pass_capacity(context_.config)) break;
    for (int32_t row = 0; row < rows; ++row) {
      if (shares_[row][expert] == kNotChosen) continue;
      pair_rows_.push_back(row);
      pair_shares_.push_back(shares_[row][expert]);
    }
    const int64_t count = std::ssize(pair_rows_) - begin;
    if (count == 0) continue;
    ups_.push_back({.matrix = &packed(*experts.gate_up).matrices[expert],
                    .rows = count,
                    .in = Rows(in.data, in.stride, &pair_rows_[begin]),
                    .out = wide_.from(begin),
                    .activation = experts.activation});
    downs_.push_back({.matrix = &packed(*experts.down).matrices[expert],
                      .rows = count,
                      .in = wide_.from(begin),
                      .out = narrow_.from(begin)});
  }
  return expert;
}

void Mixture::run_pass(int64_t rows) {
  multiplier_.multiply(ups_);
  multiplier_.multiply(downs_);
  const int64_t pairs = std::ssize(pair_rows_);
  context_.for_ranges(rows, sums_.stride * pairs / rows, [&](int64_t begin, int64_t end, int) {
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const int32_t row = pair_rows_[pair];
      if (row < begin || row >= end) continue;
      context_.kernels.rows.add_scaled(sums_[row], narrow_[pair], pair_shares_[pair], sums_.stride);
    }
  });
}

void Mixture::add_shared_expert(Rows in, int64_t rows, const Experts& experts) {
  const Rows wide(wide_.data, packed(*experts.shared_gate_up).matrix().outputs());
  linear_.apply(wide, in, rows, *experts.shared_gate_up, experts.activation);
  linear_.apply(narrow_, wide, rows, *experts.shared_down);
  const bool gated = experts.shared_gate != nullptr;
  if (gated) linear_.apply(shares_, in, rows, *experts.shared_gate);
  context_.for_rows(rows, sums_.stride, [&](int64_t row) {
    const float share = gated ? 1 / (1 + std::exp(-shares_[row][0])) : 1;
    context_.kernels.rows.add_scaled(sums_[row], narrow_[row], share, sums_.stride);
  });
}

}  // namespace relight::backend::cpu
