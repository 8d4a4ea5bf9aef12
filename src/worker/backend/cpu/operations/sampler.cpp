#include "worker/backend/cpu/operations/sampler.h"

#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>

namespace relight::backend::cpu {
namespace {

constexpr float kBanned = -std::numeric_limits<float>::infinity();
constexpr float kLeastWeight = std::numeric_limits<float>::min();
// Weights are summed as floats in runs of this many, and the runs as doubles.
constexpr int64_t kRun = 256;

void apply_mask(std::span<float> logits, std::span<const uint32_t> mask) {
  if (mask.empty()) return;
  for (size_t first = 0; first < logits.size(); first += 32) {
    const uint32_t word = first / 32 < mask.size() ? mask[first / 32] : 0;
    const std::span some = logits.subspan(first, std::min<size_t>(32, logits.size() - first));
    if (word == ~0U) continue;
    for (size_t i = 0; i < some.size(); ++i) some[i] = (word >> i & 1) != 0 ? some[i] : kBanned;
  }
}

float edited(float logit, const LogitEdit& edit, const SamplingParams& params) {
  logit += edit.bias;
  if (edit.repeated) {
    logit = logit > 0 ? logit / params.repetition_penalty : logit * params.repetition_penalty;
  }
  if (edit.output_count > 0) {
    logit -= params.frequency_penalty * static_cast<float>(edit.output_count);
    logit -= params.presence_penalty;
  }
  // An extreme penalty must not make an infinity, from which no probability follows.
  return std::min(logit, std::numeric_limits<float>::max());
}

// A temperature near 0 must not make 0 × infinity.
float inverse(float temperature) { return std::min(1 / temperature, 1e30F); }

bool likelier(const TokenLogprob& a, const TokenLogprob& b) {
  return a.logprob > b.logprob || (a.logprob == b.logprob && a.token < b.token);
}

}  // namespace

Result<Sampler> Sampler::create(Context& context) {
  const int64_t stride = round_up(context.config.vocabulary, kRun);
  return Sampler(context, TRY(context.memory.allocate<float>(3 * stride)));
}

Sampler::Sampler(const Context& context, float* memory)
    : kernels_(context.kernels.rows),
      mode_(context.config.logprobs_mode),
      size_(context.config.vocabulary),
      edited_(memory),
      weights_(edited_ + round_up(size_, kRun)),
      candidates_(weights_ + round_up(size_, kRun)),
      run_sums_(ceil_div(size_, kRun)) {}

Drawn Sampler::draw(float* logits, const Draw& draw) {
  const Largest raw = kernels_.largest(logits, size_);
  if (!raw.all_finite) return {.finite = false};
  if (draw.scored_token != kNoToken) {
    return {.scored = score(logits, draw.scored_token, draw.logprobs, /*as_logprobs=*/true)};
  }

  apply_mask(std::span(logits, size_), draw.grammar_mask);
  float* processed = edit(logits, draw);
  const bool unchanged = processed == logits && draw.grammar_mask.empty();
  float largest = unchanged ? raw.value : kernels_.largest(processed, size_).value;
  if (largest == kBanned) {
    processed = logits;
    largest = kernels_.largest(logits, size_).value;
  }
  if (largest == kBanned) return {.finite = false};

  const SamplingParams& params = *draw.params;
  const bool greedy = params.temperature == 0;
  const float least = greedy ? 0 : weigh(processed, largest, params);
  const Token token =
      greedy ? static_cast<Token>(next_at_least(processed, 0, largest)) : pick(least, draw.uniform);
  if (draw.logprobs == kNoLogprobs) return {.scored = {.token = token}};

  const bool reports_raw = mode_ == LogprobsMode::kRawLogprobs || mode_ == LogprobsMode::kRawLogits;
  if (!reports_raw && !greedy) {
    const float factor = inverse(params.temperature);
    for (int64_t i = 0; i < size_; ++i) {
      const bool filtered = least > kLeastWeight && weights_[i] < least;
      processed[i] = filtered ? kBanned : processed[i] * factor;
    }
  }
  const bool as_logprobs =
      mode_ == LogprobsMode::kRawLogprobs || mode_ == LogprobsMode::kProcessedLogprobs;
  return {.scored = score(reports_raw ? logits : processed, token, draw.logprobs, as_logprobs)};
}

float* Sampler::edit(float* logits, const Draw& draw) {
  if (draw.allowed_mask.empty() && draw.edits.empty()) return logits;
  std::copy_n(logits, size_, edited_);
  apply_mask(std::span(edited_, size_), draw.allowed_mask);
  for (const LogitEdit& edit : draw.edits) {
    edited_[edit.token] = edited(edited_[edit.token], edit, *draw.params);
  }
  return edited_;
}

// The largest weight is 1. Tokens that tie with the last to pass a filter pass it too.
float Sampler::weigh(const float* logits, float largest, const SamplingParams& params) {
  kernels_.exponentials(weights_, logits, largest, inverse(params.temperature), size_);
  float least = std::max(params.min_p, kLeastWeight);
  if (params.top_k > 0 && params.top_k < size_) {
    least = weight_at(params.top_k, least, [](float /*weight*/) { return 1.0; });
  }
  if (params.top_p < 1) {
    least = weight_at(params.top_p * sum_weights(least), least,
                      [](float weight) { return double{weight}; });
  }
  return least;
}

// Sorting a vocabulary would take longer than a small model's step. So this walks down through
// bands of weight, collects only the band that it is in, and sorts only the bucket where it stops.
template <typename Measure>
float Sampler::weight_at(double target, float least, Measure measure) {
  constexpr int kBucketShift = 18;  // 32 buckets for each power of two.
  constexpr int kBuckets = (127 << 23 >> kBucketShift) + 1;
  const auto bucket_of = [](float weight) { return std::bit_cast<int>(weight) >> kBucketShift; };

  for (const float band : {0x1p-10F, 0x1p-18F, 0.0F}) {
    const float floor = std::max(band, least);
    const std::span candidates(candidates_,
                               kernels_.copy_at_least(candidates_, weights_, floor, size_));
    std::array<double, kBuckets> sums{};
    for (const float weight : candidates) sums[bucket_of(weight)] += measure(weight);
    double sum = 0;
    for (int bucket = kBuckets - 1; bucket >= bucket_of(floor); --bucket) {
      if (sums[bucket] == 0 || sum + sums[bucket] < target) {
        sum += sums[bucket];
        continue;
      }
      const auto end = std::partition(candidates.begin(), candidates.end(),
                                      [&](float weight) { return bucket_of(weight) == bucket; });
      std::sort(candidates.begin(), end, std::greater());
      return *std::find_if(candidates.begin(), end - 1,
                           [&](float weight) { return (sum += measure(weight)) >= target; });
    }
    if (floor == least) break;
  }
  return least;
}

double Sampler::sum_weights(float least) {
  double total = 0;
  for (int64_t run = 0; run < std::ssize(run_sums_); ++run) {
    run_sums_[run] =
        kernels_.sum_at_least(weights_ + run * kRun, least, std::min(kRun, size_ - run * kRun));
    total += run_sums_[run];
  }
  return total;
}

Token Sampler::pick(float least, float uniform) {
  double left = uniform * sum_weights(least);
  int64_t run = 0;
  for (; left >= run_sums_[run] && run + 1 < std::ssize(run_sums_); ++run) left -= run_sums_[run];
  // If rounding carries the sum past the run's end, its last token stands.
  int64_t token = 0;
  for (int64_t i = run * kRun; i < std::min(size_, (run + 1) * kRun) && left >= 0; ++i) {
    if (weights_[i] < least) continue;
    token = i;
    left -= weights_[i];
  }
  return static_cast<Token>(token);
}

ScoredToken Sampler::score(const float* logits, Token token, int32_t count, bool as_logprobs) {
  float largest = 0;
  float log_total = 0;
  if (as_logprobs) {
    largest = kernels_.largest(logits, size_).value;
    kernels_.exponentials(weights_, logits, largest, 1, size_);
    log_total = static_cast<float>(std::log(sum_weights(0)));
  }
  const float just_above = std::nextafter(logits[token], -kBanned);
  const int64_t likelier_tokens = kernels_.copy_at_least(candidates_, logits, just_above, size_);
  ScoredToken scored{.token = token,
                     .logprob = logits[token] - largest - log_total,
                     .rank = static_cast<int32_t>(likelier_tokens + 1)};

  // A heap of the likeliest so far, whose front is the next to go.
  std::vector<TokenLogprob>& top = scored.top;
  const int64_t wanted = std::clamp<int64_t>(count, 0, size_);
  for (Token i = 0; i < wanted; ++i) top.push_back({i, logits[i]});
  std::ranges::make_heap(top, likelier);
  for (int64_t i = wanted; wanted > 0; ++i) {
    i = next_at_least(logits, i, top.front().logprob);
    if (i == size_) break;
    if (logits[i] == top.front().logprob) continue;
    std::ranges::pop_heap(top, likelier);
    top.back() = {static_cast<Token>(i), logits[i]};
    std::ranges::push_heap(top, likelier);
  }
  std::ranges::sort_heap(top, likelier);
  for (TokenLogprob& entry : top) entry.logprob = entry.logprob - largest - log_total;
  return scored;
}

int64_t Sampler::next_at_least(const float* values, int64_t from, float least) const {
  return from + kernels_.find_at_least(values + from, least, size_ - from);
}

}  // namespace relight::backend::cpu
