#include "tests/worker/backend/reference.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "common/base/small_floats.h"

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

Row rotate(Row head, const Row& cosines_then_sines) {
  const size_t half = cosines_then_sines.size() / 2;
  for (size_t i = 0; i < half; ++i) {
    const double x = head[i];
    const double y = head[half + i];
    head[i] = x * cosines_then_sines[i] - y * cosines_then_sines[half + i];
    head[half + i] = y * cosines_then_sines[i] + x * cosines_then_sines[half + i];
  }
  return head;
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
  for (int i = 0; i < out.size(); ++i) out[i] *= ups[i];
  return out;
}

Row mix(const Mixture& mixture, const Experts& experts, const Row& in) {
  const auto expert = [&](const Matrix& gate_up, const Matrix& down) {
    return multiply(down, gate(multiply(gate_up, in), experts.activation));
  };
  const Row logits = multiply(mixture.router, in);
  const std::vector<double> shares = softmax(logits);
  std::vector<int> chosen = descending(logits);
  chosen.resize(experts.top_k);
  double total = 0;
  for (const int i : chosen) total += shares[i];

  Row out(in.size());
  for (const int i : chosen) {
    const double share = experts.renormalize ? shares[i] / total : shares[i];
    out = add(out, expert(mixture.gate_up[i], mixture.down[i]), share);
  }
  if (mixture.shared_gate.weights.empty()) return out;
  const double share = 1 / (1 + std::exp(-multiply(mixture.shared_gate, in)[0]));
  return add(out, expert(mixture.shared_gate_up, mixture.shared_down), share);
}

Table attend(const Table& qkv, const Attention& attention, const AttentionWeights& weights) {
  const int length = static_cast<int>(qkv.size());
  const auto head_at = [&](int position, int64_t head, const Normalization* norm) {
    const auto first = qkv[position].begin() + head * attention.head_size;
    Row values(first, first + attention.head_size);
    if (norm == nullptr) return values;
    return rotate(normalize(values, *norm), weights.rope.empty() ? Row() : weights.rope[position]);
  };
  Table out(length);
  for (int head = 0; head < attention.heads; ++head) {
    const int key_head = attention.heads + head / (attention.heads / attention.kv_heads);
    Table keys;
    Table values;
    for (int position = 0; position < length; ++position) {
      keys.push_back(head_at(position, key_head, &weights.key_norm));
      values.push_back(head_at(position, key_head + attention.kv_heads, nullptr));
      if (!weights.fp8_cache) continue;
      keys.back() = through_fp8(keys.back(), attention.key_scale);
      values.back() = through_fp8(values.back(), attention.value_scale);
    }
    for (int position = 0; position < length; ++position) {
      const Row query = head_at(position, head, &weights.query_norm);
      const int end = weights.causal ? position + 1 : length;
      const int begin = attention.window == 0 ? 0 : std::max(0, end - attention.window);
      Row scores;
      for (int key = begin; key < end; ++key) {
        const double score = dot(query, keys[key]) * attention.scale;
        const double cap = attention.softcap;
        scores.push_back(cap == 0 ? score : cap * std::tanh(score / cap));
      }
      const std::vector<double> shares = softmax(scores);
      for (int i = 0; i < attention.head_size; ++i) {
        double sum = 0;
        for (int key = begin; key < end; ++key) sum += shares[key - begin] * values[key][i];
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
