#include "worker/backend/cpu/operations/experts.h"

#include <cmath>
#include <numeric>

#include "worker/backend/cpu/stopwatch.h"

namespace relight::backend::cpu {
namespace {

// A pass takes more only for a single expert, so that its activations stay in the cache.
constexpr int64_t kPairsInAPass = 256;

}  // namespace

int64_t Mixture::pass_capacity(const BackendConfig& config) {
  return std::max<int64_t>(config.max_rows, kPairsInAPass);
}

Result<void> Mixture::allocate(const WeightStore& store) {
  int64_t experts = 0;
  int64_t widest = 0;
  for (const PackedWeight& weight : store.weights()) {
    if (!weight.is_experts || weight.use == WeightUse::kByHead) continue;
    experts = std::max(experts, std::ssize(weight.matrices));
    widest = std::max(widest, weight.matrix().outputs());
  }
  if (experts == 0) return {};
  Memory& memory = context_.memory;
  const int64_t rows = context_.config.max_rows;
  const int64_t pairs = pass_capacity(context_.config);
  logits_.data = TRY(memory.allocate<float>(rows * experts));
  standings_ = Rows(TRY(memory.allocate<float>(context_.pool.threads() * experts)), experts);
  wide_.data = TRY(memory.allocate<float>(pairs * widest));
  narrow_.data = TRY(memory.allocate<float>(pairs * widest));
  sums_.data = TRY(memory.allocate<float>(rows * widest));
  return {};
}

void Mixture::mix(Activations out, Activations in, const Experts& experts) {
  const int64_t rows = context_.rows();
  const Stopwatch timed(context_.profile, "experts", [&] {
    Work work = packed(*experts.gate_up).work(rows, experts.router.top_k);
    work += packed(*experts.down).work(rows, experts.router.top_k);
    for (const Weight* weight : {experts.router.weight, experts.shared_gate_up, experts.shared_down,
                                 experts.shared_gate}) {
      if (weight != nullptr) work += packed(*weight).work(rows);
    }
    return work;
  });
  apply(out, in, rows, experts);
  reducer_.all_reduce(context_.values_of(out));
}

void Mixture::apply(Rows out, Rows in, int64_t rows, const Experts& experts) {
  const int64_t count = std::ssize(packed(*experts.down).matrices);
  const int64_t hidden = packed(*experts.down).matrix().outputs();
  logits_.stride = count;
  wide_.stride = packed(*experts.gate_up).matrix().outputs();
  narrow_.stride = sums_.stride = hidden;

  route(experts.router.input.data != nullptr ? Rows(experts.router.input) : in, rows,
        experts.router);
  sort_by_expert(experts.router.top_k);
  for (int64_t first = 0, end = 1; first < count; first = end++) {
    while (end < count && first_pairs_[end + 1] - first_pairs_[first] <= kPairsInAPass) ++end;
    run_pass(first, end, in, rows, experts);
  }
  if (experts.shared_gate_up != nullptr) add_shared_expert(in, rows, experts);
  context_.for_rows(rows, hidden, [&](int64_t row) { std::copy_n(sums_[row], hidden, out[row]); });
}

void Mixture::route(Rows in, int64_t rows, const Router& router) {
  linear_.apply(logits_, in, rows, *router.weight);
  choices_.resize(rows * router.top_k);
  context_.for_ranges(rows, sums_.stride, [&](int64_t begin, int64_t end, int thread) {
    for (int64_t row = begin; row < end; ++row) {
      choose_experts(std::span(choices_).subspan(row * router.top_k, router.top_k),
                     std::span(logits_[row], logits_.stride), standings_[thread], router,
                     context_.kernels.rows);
      std::fill_n(sums_[row], sums_.stride, 0.0F);
    }
  });
}

// A counting sort, which fills each expert's run from its end.
void Mixture::sort_by_expert(int32_t top_k) {
  first_pairs_.assign(logits_.stride + 1, 0);
  for (const Choice& choice : choices_) ++first_pairs_[choice.expert];
  std::partial_sum(first_pairs_.begin(), first_pairs_.end(), first_pairs_.begin());
  pair_rows_.resize(choices_.size());
  pair_shares_.resize(choices_.size());
  for (int64_t i = std::ssize(choices_) - 1; i >= 0; --i) {
    const int32_t pair = --first_pairs_[choices_[i].expert];
    pair_rows_[pair] = i / top_k;
    pair_shares_[pair] = choices_[i].share;
  }
}

void Mixture::run_pass(int64_t first_expert, int64_t end_expert, Rows in, int64_t rows,
                       const Experts& experts) {
  const int64_t first = first_pairs_[first_expert];
  const int64_t pairs = first_pairs_[end_expert] - first;
  ups_.clear();
  downs_.clear();
  for (int64_t expert = first_expert; expert < end_expert; ++expert) {
    const int64_t begin = first_pairs_[expert];
    const int64_t count = first_pairs_[expert + 1] - begin;
    if (count == 0) continue;
    ups_.push_back({.matrix = &packed(*experts.gate_up).matrices[expert],
                    .rows = count,
                    .in = Rows(in.data, in.stride, &pair_rows_[begin]),
                    .out = wide_.from(begin - first),
                    .activation = experts.activation});
    downs_.push_back({.matrix = &packed(*experts.down).matrices[expert],
                      .rows = count,
                      .in = wide_.from(begin - first),
                      .out = narrow_.from(begin - first)});
  }
  multiplier_.multiply(ups_);
  multiplier_.multiply(downs_);
  context_.for_ranges(rows, sums_.stride * pairs / rows, [&](int64_t begin, int64_t end, int) {
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const int32_t row = pair_rows_[first + pair];
      if (row < begin || row >= end) continue;
      context_.kernels.rows.add_scaled(sums_[row], narrow_[pair], pair_shares_[first + pair],
                                       sums_.stride);
    }
  });
}

void Mixture::add_shared_expert(Rows in, int64_t rows, const Experts& experts) {
  linear_.apply(experts.shared_wide, in, rows, *experts.shared_gate_up, experts.activation);
  linear_.apply(narrow_, experts.shared_wide, rows, *experts.shared_down);
  const bool gated = experts.shared_gate != nullptr;
  if (gated) linear_.apply(logits_, in, rows, *experts.shared_gate);
  context_.for_rows(rows, sums_.stride, [&](int64_t row) {
    const float share = gated ? 1 / (1 + std::exp(-logits_[row][0])) : 1;
    context_.kernels.rows.add_scaled(sums_[row], narrow_[row], share, sums_.stride);
  });
}

}  // namespace relight::backend::cpu
