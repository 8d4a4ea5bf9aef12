#version 460
// Kernels::route, with a workgroup for each row. Each expert counts those that beat it.
#define ARGUMENTS RouteArguments
#include "common.glsl"
#include "reduce.glsl"

layout(constant_id = 2) const int kMaxExperts = 1024;

// The keys of the experts' standings, and from kMaxExperts those of their groups.
shared uint standings[2 * kMaxExperts];
shared float scores[kMaxExperts];
shared int chosen[kMaxExperts];  // Best first.

int count_better(int first, int count, int own) {
  int better = 0;
  const uint key = standings[first + own];
  for (int i = 0; i < count; ++i) {
    if (standings[first + i] > key || standings[first + i] == key && i < own) ++better;
  }
  return better;
}

void rule_out_groups(int experts) {
  const int size = experts / p.groups;
  for (int group = thread_index(); group < p.groups; group += kThreads) {
    uvec2 best = uvec2(0);
    for (int i = group * size; i < (group + 1) * size; ++i) {
      best = uvec2(max(best.x, standings[i]), max(best.y, min(best.x, standings[i])));
    }
    standings[kMaxExperts + group] =
        key_of(value_of_key(best.x) + (size > 1 ? value_of_key(best.y) : 0));
  }
  barrier();
  for (int i = thread_index(); i < experts; i += kThreads) {
    if (count_better(kMaxExperts, p.groups, i / size) >= p.top_groups) standings[i] = 0;
  }
  barrier();
}

void main() {
  const int row = group_y();
  const int experts = p.logits.width;
  uint highest = 0;
  for (int i = thread_index(); i < experts; i += kThreads)
    highest = max(highest, key_of(load(p.logits, row, i)));
  const float largest = value_of_key(group_max(highest));

  // An expert's score is its entry of `scores` over `total`.
  float total = 0;
  for (int i = thread_index(); i < experts; i += kThreads) {
    const float logit = load(p.logits, row, i);
    scores[i] = p.is_softmax != 0 ? exp(logit - largest) : logistic(logit);
    total += scores[i];
  }
  total = p.is_softmax != 0 ? group_sum(total) : 1;
  for (int i = thread_index(); i < experts; i += kThreads) {
    standings[i] = key_of(scores[i] + float_or(p.choice_bias, i, 0) * total);
  }
  barrier();
  if (p.top_groups < p.groups) rule_out_groups(experts);
  for (int i = thread_index(); i < experts; i += kThreads) {
    const int better = count_better(0, experts, i);
    if (better < p.top_k) chosen[better] = i;
  }
  barrier();

  for (int j = thread_index(); j < p.top_k; j += kThreads) {
    const int expert = chosen[j];
    int assignment = row * p.top_k;
    float sum = 0;
    for (int i = 0; i < p.top_k; ++i) {
      sum += scores[chosen[i]];
      if (chosen[i] < expert) ++assignment;
    }
    const float divisor = p.renormalizes != 0 ? sum + p.epsilon * total : total;
    Ints(p.experts).at[assignment] = expert;
    Floats(p.weights).at[assignment] =
        scores[expert] / divisor * p.scale * float_or(p.expert_scales, expert, 1);
  }
}
