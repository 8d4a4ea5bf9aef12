#include "worker/backend/cpu/operations/routing.h"

#include <algorithm>
#include <limits>
#include <utility>
#include <vector>

namespace relight::backend::cpu {
namespace {

constexpr float kOutOfTheRunning = -std::numeric_limits<float>::infinity();

float sum_of_best_two(std::span<const float> standings) {
  float best = kOutOfTheRunning;
  float second = kOutOfTheRunning;
  for (const float standing : standings) {
    second = std::max(second, std::min(best, standing));
    best = std::max(best, standing);
  }
  return best + second;
}

void rule_out_groups(std::span<float> standings, const Router& router) {
  const size_t size = standings.size() / router.groups;
  std::vector<std::pair<float, int32_t>> worst_last(router.groups);
  for (int32_t group = 0; group < router.groups; ++group) {
    worst_last[group] = {-sum_of_best_two(standings.subspan(group * size, size)), group};
  }
  std::ranges::sort(worst_last);
  for (const auto& [sum, group] : std::span(worst_last).subspan(router.top_groups)) {
    std::ranges::fill(standings.subspan(group * size, size), kOutOfTheRunning);
  }
}

}  // namespace

void choose_experts(std::span<Choice> choices, std::span<float> logits, float* standings,
                    const Router& router, const RowKernels& kernels) {
  const int64_t count = std::ssize(logits);
  const Largest largest = kernels.largest(logits.data(), count);
  if (!largest.all_finite) {
    // The row's output must show it.
    for (int32_t i = 0; i < router.top_k; ++i) {
      choices[i] = {i, std::numeric_limits<float>::quiet_NaN()};
    }
    return;
  }

  // An expert's score is its entry here over `total`.
  float* scores = logits.data();
  float total = 1;
  if (router.scoring == Scoring::kSoftmax) {
    total = kernels.exponentials(scores, logits.data(), largest.value, 1, count);
    std::copy_n(scores, count, standings);
  } else {
    std::fill_n(standings, count, 1.0F);
    kernels.gate(standings, logits.data(), count);
    std::copy_n(standings, count, scores);
  }
  if (router.choice_bias) kernels.add_scaled(standings, router.choice_bias.data, total, count);
  if (router.top_groups < router.groups) rule_out_groups({standings, logits.size()}, router);

  float chosen_total = 0;
  for (Choice& choice : choices) {
    const float best = kernels.largest(standings, count).value;
    choice.expert = std::min(kernels.find_at_least(standings, best, count), count - 1);
    standings[choice.expert] = kOutOfTheRunning;
    chosen_total += scores[choice.expert];
  }
  if (router.renormalize) total = chosen_total + router.epsilon * total;
  for (Choice& choice : choices) {
    choice.share = scores[choice.expert] / total * router.scale;
    if (router.expert_scales) choice.share *= router.expert_scales.data[choice.expert];
  }
}

}  // namespace relight::backend::cpu
