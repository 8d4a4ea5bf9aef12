#include "tests/worker/backend/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "common/base/tensors/small_floats.h"

namespace relight::backend::reference {
namespace {

constexpr float kBanned = -std::numeric_limits<float>::infinity();

double dot(const Row& a, const Row& b) {
  double sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum += double{a[i]} * b[i];
  return sum;
}

std::vector<double> softmax(const Row& values) {
  const double largest = std::ranges::max(values);
  std::vector<double> shares;
  shares.reserve(values.size());
  for (const float value : values) shares.push_back(std::exp(value - largest));
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (double& share : shares) share /= total;
  return shares;
}

// Indices, the largest value first, and the lower index among equals.
std::vector<int> descending(const Row& values) {
  std::vector<int> order(values.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int a, int b) { return values[a] > values[b]; });
  return order;
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

Row slice(const Row& row, int64_t first, int64_t size) {
  return {row.begin() + first, row.begin() + first + size};
}

// Normalises as many values from `first` as the norm has scales.
void normalize_part(Row& row, int64_t first, const Normalization& norm) {
  std::ranges::copy(normalize(slice(row, first, std::ssize(norm.scale)), norm),
                    row.begin() + first);
}

Row rotate(Row head, const Rope& rope, const Row& cosines_then_sines) {
  const size_t half = cosines_then_sines.size() / 2;
  for (size_t i = 0; i < half; ++i) {
    float& first = head[rope.first + (rope.interleaved ? 2 * i : i)];
    float& second = head[rope.first + (rope.interleaved ? 2 * i + 1 : half + rope.gap + i)];
    const double x = first;
    const double y = second;
    first = x * cosines_then_sines[i] - y * cosines_then_sines[half + i];
    second = y * cosines_then_sines[i] + x * cosines_then_sines[half + i];
  }
  return head;
}

std::vector<int> choose(Row standings, const Router& router) {
  const int64_t size = std::ssize(standings) / router.groups;
  Row of_groups;
  for (int group = 0; group < router.groups; ++group) {
    const Row members = slice(standings, group * size, size);
    of_groups.push_back(members[descending(members)[0]] + members[descending(members)[1]]);
  }
  for (int i = router.top_groups; i < router.groups; ++i) {
    std::fill_n(standings.begin() + descending(of_groups)[i] * size, size, kBanned);
  }
  std::vector<int> chosen = descending(standings);
  chosen.resize(router.top_k);
  return chosen;
}

Row through_fp8(Row row, float scale) {
  for (float& value : row) value = fp8_to_float(float_to_fp8(value / scale)) * scale;
  return row;
}

Row masked(Row logits, std::span<const uint32_t> mask) {
  for (size_t token = 0; token < logits.size() && !mask.empty(); ++token) {
    if (token / 32 >= mask.size() || (mask[token / 32] >> token % 32 & 1) == 0) {
      logits[token] = kBanned;
    }
  }
  return logits;
}

Row edited(Row logits, const Draw& draw) {
  const SamplingParams& params = *draw.params;
  for (const LogitEdit& edit : draw.edits) {
    float& logit = logits[edit.token];
    logit += edit.bias;
    if (edit.repeated && logit > 0) {
      logit /= params.repetition_penalty;
    } else if (edit.repeated) {
      logit *= params.repetition_penalty;
    }
    logit -= params.frequency_penalty * edit.output_count;
    if (edit.output_count > 0) logit -= params.presence_penalty;
  }
  return logits;
}

Row filtered(Row logits, const SamplingParams& params) {
  for (float& logit : logits) logit /= params.temperature;
  const std::vector<int> order = descending(logits);
  const auto ban_below = [&](double least) {
    std::ranges::replace_if(logits, [&](float logit) { return logit < least; }, kBanned);
  };
  ban_below(logits[order.front()] + std::log(double{params.min_p}));
  if (params.top_k > 0 && params.top_k < order.size()) ban_below(logits[order[params.top_k - 1]]);
  const std::vector<double> shares = softmax(logits);
  double sum = 0;
  for (size_t i = 0; params.top_p < 1 && sum < params.top_p; ++i) {
    sum += shares[order[i]];
    if (sum >= params.top_p) ban_below(logits[order[i]]);
  }
  return logits;
}

ScoredToken score(const Row& logits, Token token, int32_t count, bool as_logprobs) {
  if (count == kNoLogprobs) return {.token = token};
  const std::vector<double> shares = softmax(logits);
  const auto value = [&](Token of) -> float {
    return as_logprobs ? std::log(shares[of]) : logits[of];
  };
  ScoredToken scored{.token = token, .logprob = value(token), .rank = 1};
  for (const float logit : logits) scored.rank += logit > logits[token] ? 1 : 0;
  const std::vector<int> order = descending(logits);
  for (int i = 0; i < count; ++i) scored.top.push_back({order[i], value(order[i])});
  return scored;
}

}  // namespace

Row add(const Row& a, const Row& b, double b_scale) {
  Row sum = a;
  for (size_t i = 0; i < b.size(); ++i) sum[i] += b[i] * b_scale;
  return sum;
}

Row normalize(const Row& row, const Normalization& norm) {
  if (norm.scale.empty()) return row;
  const double mean = std::accumulate(row.begin(), row.end(), 0.0) / row.size();
  Row out = add(row, Row(row.size(), 1), norm.subtract_mean ? -mean : 0);
  const double spread = std::sqrt(dot(out, out) / out.size() + norm.epsilon);
  for (size_t i = 0; i < out.size(); ++i) out[i] = out[i] / spread * norm.scale[i];
  return add(out, norm.bias);
}

Row activate(Row row, Activation activation) {
  for (float& value : row) {
    const double x = value;
    if (activation == Activation::kSilu) value = x / (1 + std::exp(-x));
    if (activation == Activation::kGelu) value = x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
    if (activation == Activation::kReluSquared) value = std::max(x, 0.0) * x;
    if (activation == Activation::kSigmoid) value = sigmoid(x);
    if (activation == Activation::kGeluTanh) {
      value = x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    }
  }
  return row;
}

Row multiply(const Matrix& matrix, const Row& in) {
  Row out;
  for (const Row& weights : matrix.weights) out.push_back(dot(weights, in));
  return add(out, matrix.bias);
}

Row gate(const Row& gates_then_ups, Activation activation) {
  const auto ups = gates_then_ups.begin() + std::ssize(gates_then_ups) / 2;
  Row out = activate(Row(gates_then_ups.begin(), ups), activation);
  for (int i = 0; i < out.size(); ++i) {
    if (activation.kind == Activation::kClampedSwiglu) {
      const double capped = std::min(out[i], activation.limit);
      out[i] = capped * sigmoid(activation.slope * capped) *
               (std::clamp(ups[i], -activation.limit, activation.limit) + 1);
    } else {
      out[i] *= ups[i];
    }
  }
  return out;
}

Row mix(const Mixture& mixture, const Experts& experts, const Row& in) {
  const auto expert = [&](const Matrix& gate_up, const Matrix& down) {
    const Row wide = multiply(gate_up, in);
    const bool gated = wide.size() > down.weights[0].size();
    return multiply(down,
                    gated ? gate(wide, experts.activation) : activate(wide, experts.activation));
  };
  const Router& router = experts.router;
  const Row logits = multiply(mixture.router, in);
  std::vector<double> scores = softmax(logits);
  if (router.scoring == Scoring::kSigmoid) std::ranges::transform(logits, scores.begin(), sigmoid);
  const std::vector<int> chosen =
      choose(add(Row(scores.begin(), scores.end()), mixture.choice_bias), router);
  double total = router.epsilon;
  for (const int i : chosen) total += scores[i];

  Row out(in.size());
  for (const int i : chosen) {
    double share = router.scale * scores[i] / (router.renormalize ? total : 1);
    if (!mixture.expert_scales.empty()) share *= mixture.expert_scales[i];
    out = add(out, expert(mixture.gate_up[i], mixture.down[i]), share);
  }
  if (mixture.shared_down.weights.empty()) return out;
  const bool weighted = !mixture.shared_gate.weights.empty();
  return add(out, expert(mixture.shared_gate_up, mixture.shared_down),
             weighted ? sigmoid(multiply(mixture.shared_gate, in)[0]) : 1);
}

Table attend(const Table& qkv, const Attention& attention, const AttentionWeights& weights) {
  const int length = static_cast<int>(qkv.size());
  const int size = attention.head_size;
  Table normalized = qkv;
  for (Row& row : normalized) {
    for (int head = 0; head < (attention.norms_span_heads ? 1 : attention.heads); ++head) {
      normalize_part(row, attention.query_at(head), weights.query_norm);
    }
    for (int head = 0; head < (attention.norms_span_heads ? 1 : attention.kv_heads); ++head) {
      normalize_part(row, attention.key_at(head), weights.key_norm);
      normalize_part(row, attention.value_at(head), weights.value_norm);
    }
  }
  const auto rotated = [&](int position, int first) {
    return rotate(slice(normalized[position], first, size), attention.rope,
                  weights.rope.empty() ? Row() : weights.rope[position]);
  };
  Table out(length);
  for (int head = 0; head < attention.heads; ++head) {
    const int kv_head = head / (attention.heads / attention.kv_heads);
    Table keys;
    Table values;
    for (int position = 0; position < length; ++position) {
      keys.push_back(rotated(position, attention.key_at(kv_head)));
      values.push_back(attention.latent_size != 0
                           ? slice(keys.back(), 0, attention.latent_size)
                           : slice(normalized[position], attention.value_at(kv_head), size));
      if (!weights.fp8_cache) continue;
      keys.back() = through_fp8(keys.back(), attention.key_scale);
      values.back() = through_fp8(values.back(), attention.value_scale);
    }
    for (int position = 0; position < length; ++position) {
      const Row query = rotated(position, attention.query_at(head));
      const double scale =
          attention.scale * (weights.query_scales.empty() ? 1 : weights.query_scales[position]);
      const int reach = attention.window == 0 ? length : attention.window;
      int end = weights.causal ? position + 1 : std::min(position + reach, length);
      if (!weights.ends_of_sight.empty()) end = weights.ends_of_sight[position];
      const int begin = std::max(0, position + 1 - reach);
      Row scores;
      for (int key = begin; key < end; ++key) {
        const double score = dot(query, keys[key]) * scale;
        const double cap = attention.softcap;
        scores.push_back(cap == 0 ? score : cap * std::tanh(score / cap));
        if (weights.distance_bias.empty()) continue;
        const Row& bias = weights.distance_bias[head];
        const int radius = static_cast<int>(bias.size()) / 2;
        scores.back() += bias[radius + std::clamp(key - position, -radius, radius)];
      }
      if (!weights.sinks.empty()) scores.push_back(weights.sinks[head]);
      const std::vector<double> shares = softmax(scores);
      for (int i = 0; i < attention.value_size(); ++i) {
        double sum = 0;
        for (int key = begin; key < end; ++key) sum += shares[key - begin] * values[key][i];
        if (attention.gated) sum *= sigmoid(qkv[position][attention.gate_at(head) + i]);
        out[position].push_back(sum);
      }
    }
  }
  return out;
}

ScoredToken draw(const Row& logits, const Draw& draw, LogprobsMode mode) {
  if (draw.scored_token != kNoToken) return score(logits, draw.scored_token, draw.logprobs, true);

  const Row raw = masked(logits, draw.grammar_mask);
  Row processed = edited(masked(raw, draw.allowed_mask), draw);
  if (std::ranges::max(processed) == kBanned) processed = raw;

  Token token = descending(processed).front();
  if (draw.params->temperature != 0) {
    processed = filtered(processed, *draw.params);
    const std::vector<double> shares = softmax(processed);
    token = 0;
    double sum = shares[0];
    while (sum <= draw.uniform) sum += shares[++token];
  }
  const bool is_raw = mode == LogprobsMode::kRawLogprobs || mode == LogprobsMode::kRawLogits;
  const bool as_logprobs =
      mode == LogprobsMode::kRawLogprobs || mode == LogprobsMode::kProcessedLogprobs;
  return score(is_raw ? raw : processed, token, draw.logprobs, as_logprobs);
}

}  // namespace relight::backend::reference
