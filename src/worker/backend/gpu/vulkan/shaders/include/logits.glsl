// Searches that a workgroup makes over one row of logits. None sorts, and none adds floats
// atomically, so each gives the same bits every time. Every thread must make the same calls.

#include "reduce.glsl"

// Threads read what others wrote.
layout(buffer_reference, scalar, buffer_reference_align = 4) coherent buffer Logits { float at[]; };
layout(buffer_reference, scalar, buffer_reference_align = 16) coherent buffer LogitQuads {
  vec4 at[];
};

const float kBanned = -1.0 / 0.0;
const int kDigitBits = 4;
const int kDigits = 1 << kDigitBits;

void await_writes() {
  memoryBarrierBuffer();
  barrier();
}

int vocabulary() { return p.logits.width; }
ivec4 tokens_of(int quad) { return 4 * quad + ivec4(0, 1, 2, 3); }
bvec4 exist(int quad) { return lessThan(tokens_of(quad), ivec4(vocabulary())); }
uvec4 keys_of(vec4 x) { return uvec4(key_of(x.x), key_of(x.y), key_of(x.z), key_of(x.w)); }

#define FOR_OWN_QUADS(quad) \
  for (int quad = thread_index(); 4 * quad < vocabulary(); quad += kThreads)

// What each token counts for: nothing unless its logit's key is within these two, and then its
// likelihood, unless that is below `least`. Without a temperature every likelihood is 1.
struct Weighing {
  uint lowest_key;
  uint highest_key;
  float largest;
  float temperature;
  float least;
};

Weighing counting(uint lowest_key, uint highest_key) {
  return Weighing(lowest_key, highest_key, 0, 0, 0);
}

vec4 likelihoods_of(vec4 logits, Weighing weighing) {
  if (weighing.temperature == 0) return vec4(1);
  precise vec4 likelihoods = exp((logits - weighing.largest) / weighing.temperature);
  return mix(likelihoods, vec4(1), equal(logits, vec4(weighing.largest)));
}

bvec4 survive(int quad, vec4 logits, Weighing weighing) {
  const uvec4 keys = keys_of(logits);
  return bvec4(uvec4(exist(quad)) &
               uvec4(equal(clamp(keys, weighing.lowest_key, weighing.highest_key), keys)) &
               uvec4(greaterThanEqual(likelihoods_of(logits, weighing), vec4(weighing.least))));
}

vec4 weights_of(int quad, vec4 logits, Weighing weighing) {
  return mix(vec4(0), likelihoods_of(logits, weighing), survive(quad, logits, weighing));
}

float quad_weight(Address row, int quad, Weighing weighing) {
  const vec4 weights = weights_of(quad, LogitQuads(row).at[quad], weighing);
  precise float sum = weights.x + weights.y + weights.z + weights.w;
  return sum;
}

float total_weight(Address row, Weighing weighing) {
  float sum = 0;
  FOR_OWN_QUADS(quad) sum += quad_weight(row, quad, weighing);
  return group_sum(sum);
}

struct Best {
  uint key;
  int token;
};

// A thread's tokens ascend, so it keeps the lowest of equals.
void consider(inout Best best, int quad, vec4 logits) {
  const uvec4 keys = mix(uvec4(0), keys_of(logits), exist(quad));
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (keys[i] > best.key) best = Best(keys[i], 4 * quad + i);
  }
}

Best group_best(Best own) {
  const uint key = group_max(own.key);
  return Best(key, int(~group_max(own.key == key ? ~uint(own.token) : 0u)));
}

shared float digit_sums[kDigits * kSubgroups];
shared float digit_totals[kDigits];

// The highest key at which the weights of the logits at or above it reach `target`, found a digit
// at a time. If they never do, a key that is below them all.
uint find_cut(Address row, float target, Weighing weighing) {
  uint prefix = 0;
  float above = 0;
  [[dont_unroll]] for (int shift = 32 - kDigitBits; shift >= 0; shift -= kDigitBits) {
    float sums[kDigits];
    [[unroll]] for (int d = 0; d < kDigits; ++d)
      sums[d] = 0;
    FOR_OWN_QUADS(quad) {
      const vec4 logits = LogitQuads(row).at[quad];
      const uvec4 digits = (keys_of(logits) ^ prefix) >> shift;
      if (!any(lessThan(digits, uvec4(kDigits)))) continue;
      const vec4 weights = weights_of(quad, logits, weighing);
      [[unroll]] for (int d = 0; d < kDigits; ++d)
        sums[d] += dot(weights, vec4(equal(digits, uvec4(d))));
    }
    [[unroll]] for (int d = 0; d < kDigits; ++d) {
      const float sum = subgroupAdd(sums[d]);
      if (subgroupElect()) digit_sums[subgroup_index() * kDigits + d] = sum;
    }
    barrier();
    if (thread_index() < kDigits) {
      float total = 0;
      [[dont_unroll]] for (int i = 0; i < kSubgroups; ++i)
        total += digit_sums[i * kDigits + thread_index()];
      digit_totals[thread_index()] = total;
    }
    barrier();
    int digit = kDigits - 1;
    for (; digit > 0 && above + digit_totals[digit] < target; --digit) above += digit_totals[digit];
    prefix |= uint(digit) << shift;
  }
  return prefix;
}

// The first token at which the running sum of the weights passes `target`. If rounding keeps it
// from doing so, the last token with any weight. Each round, every subgroup sums a part of the
// range.
int find_crossing(Address row, float target, Weighing weighing) {
  int first = 0;
  for (int end = ceil_div(vocabulary(), 4); end - first > 1;) {
    const int part = ceil_div(end - first, kSubgroups);
    const int own = first + subgroup_index() * part;
    float sum = 0;
    for (int quad = own + lane_index(); quad < min(own + part, end); quad += kSubgroup) {
      sum += quad_weight(row, quad, weighing);
    }
    sum = subgroupAdd(sum);
    barrier();
    if (subgroupElect()) digit_sums[subgroup_index()] = sum;
    barrier();
    int chosen = 0;
    float before = 0;
    float running = 0;
    [[dont_unroll]] for (int i = 0; i < kSubgroups && running <= target; ++i) {
      if (digit_sums[i] == 0) continue;
      chosen = i;
      before = running;
      running += digit_sums[i];
    }
    target -= before;
    first += chosen * part;
    end = min(first + part, end);
  }
  barrier();
  const vec4 weights = weights_of(first, LogitQuads(row).at[first], weighing);
  int token = 4 * first;
  float running = 0;
  [[unroll]] for (int i = 0; i < 4; ++i) {
    if (running <= target && weights[i] != 0) token = 4 * first + i;
    running += weights[i];
  }
  return token;
}
