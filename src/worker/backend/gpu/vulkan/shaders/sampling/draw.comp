#version 460
// Kernels::draw_tokens, with a workgroup for each draw, in the order that backend/batch.h gives.
#define ARGUMENTS DrawArguments
#include "common.glsl"
#include "logits.glsl"

// These are laid out as their namesakes in C++ are.
struct DrawTask {
  int slot;
  int scored_token;
  int logprobs;
  int first_top;
  float share;
  float temperature;
  float top_p;
  int top_k;
  float min_p;
  float presence_penalty;
  float frequency_penalty;
  float repetition_penalty;
  ivec2 grammar_mask;
  ivec2 allowed_mask;
  ivec2 edits;
};
struct LogitEdit {
  int token;
  float bias;
  int output_count;
  uint repeated;  // In its first byte.
};
struct DrawResult {
  int token;
  float logprob;
  int rank;
  int finite;
};
struct TokenLogprob {
  int token;
  float logprob;
};
CONSTANT_ARRAY_OF(ConstTasks, DrawTask, 4);
CONSTANT_ARRAY_OF(ConstEdits, LogitEdit, 4);
ARRAY_OF(Results, DrawResult, 4);
ARRAY_OF(Tops, TokenLogprob, 4);

shared int tops_listed;

DrawTask task;

// A row of logits with its highest entry.
struct Scores {
  Address row;
  Best best;
};

Address work_row() { return advance(p.work, group_y(), 4 * p.logits.stride); }

vec4 apply_mask(vec4 logits, int quad, ivec2 mask) {
  if (mask.y == 0) return logits;
  const uint word =
      quad / 8 < mask.y ? ConstWords(p.masks).at[mask.x + quad / 8] >> quad % 8 * 4 : 0u;
  return mix(vec4(kBanned), logits, bvec4(word & uvec4(1, 2, 4, 8)));
}

// Scales, caps and applies the grammar. Returns whether every logit was finite.
bool finish_logits(out Scores raw) {
  raw = Scores(row_at(p.logits, group_y()), Best(0, 0));
  uint broken = 0;
  FOR_OWN_QUADS(quad) {
    const vec4 products = LogitQuads(raw.row).at[quad];
    vec4 logits = products * p.scale;
    [[unroll]] for (int i = 0; i < 4; ++i) {
      if (exist(quad)[i] && !is_finite(logits[i])) broken = 1;
      if (p.softcap != 0) logits[i] = p.softcap * safe_tanh(logits[i] / p.softcap);
    }
    logits = apply_mask(logits, quad, task.grammar_mask);
    if (logits != products) LogitQuads(raw.row).at[quad] = logits;
    consider(raw.best, quad, logits);
  }
  await_writes();
  raw.best = group_best(raw.best);
  return group_max(broken) == 0;
}

// Applies the allowed mask, biases and penalties, unless that bans every token.
Scores edit(Scores raw) {
  if (task.allowed_mask.y == 0 && task.edits.y == 0) return raw;
  const Address row = work_row();
  FOR_OWN_QUADS(quad)
  LogitQuads(row).at[quad] = apply_mask(LogitQuads(raw.row).at[quad], quad, task.allowed_mask);
  await_writes();
  for (int i = thread_index(); i < task.edits.y; i += kThreads) {
    const LogitEdit edit = ConstEdits(p.edits).at[task.edits.x + i];
    float logit = Logits(row).at[edit.token] + edit.bias;
    if ((edit.repeated & 0xffu) != 0) {
      logit = logit > 0 ? logit / task.repetition_penalty : logit * task.repetition_penalty;
    }
    if (edit.output_count > 0)
      logit -= task.frequency_penalty * edit.output_count + task.presence_penalty;
    Logits(row).at[edit.token] = logit;
  }
  await_writes();
  Best best = Best(0, 0);
  FOR_OWN_QUADS(quad) consider(best, quad, LogitQuads(row).at[quad]);
  best = group_best(best);
  return best.key == key_of(kBanned) ? raw : Scores(row, best);
}

// If processed scores are to be reported, leaves them in `scores`.
int sample_token(inout Scores scores, bool reports_processed) {
  Weighing weighing = Weighing(0, ~0u, value_of_key(scores.best.key), task.temperature, task.min_p);
  if (task.top_k > 0 && task.top_k < vocabulary()) {
    weighing.lowest_key = find_cut(scores.row, task.top_k, counting(0, ~0u));
  }
  if (task.top_p < 1) {
    const float target = task.top_p * total_weight(scores.row, weighing);
    weighing.lowest_key = max(weighing.lowest_key, find_cut(scores.row, target, weighing));
  }
  const int token =
      find_crossing(scores.row, task.share * total_weight(scores.row, weighing), weighing);
  if (!reports_processed) return token;

  barrier();
  Best best = Best(0, 0);
  FOR_OWN_QUADS(quad) {
    vec4 logits = LogitQuads(scores.row).at[quad];
    logits = mix(vec4(kBanned), logits / task.temperature, survive(quad, logits, weighing));
    LogitQuads(work_row()).at[quad] = logits;
    consider(best, quad, logits);
  }
  await_writes();
  scores = Scores(work_row(), group_best(best));
  return token;
}

void report(Scores scores, inout DrawResult result) {
  float largest = 0;
  float log_sum = 0;
  if (task.scored_token >= 0 || p.reports_logits == 0) {
    largest = value_of_key(scores.best.key);
    log_sum = log(total_weight(scores.row, Weighing(0, ~0u, largest, 1, 0)));
  }
  const float own = Logits(scores.row).at[result.token];
  precise float logprob = own - largest - log_sum;
  result.logprob = logprob;
  result.rank = 1 + int(total_weight(scores.row, counting(key_of(own) + 1, ~0u)));
  if (task.logprobs == 0) return;

  // Everything above the cut is listed, and the lowest tokens at the cut fill the places left.
  if (thread_index() == 0) tops_listed = 0;
  const uint cut = find_cut(scores.row, task.logprobs, counting(0, ~0u));
  const float above = total_weight(scores.row, counting(cut + 1, ~0u));
  const int last_tie = find_crossing(scores.row, task.logprobs - above - 1, counting(cut, cut));
  for (int token = thread_index(); token < vocabulary(); token += kThreads) {
    const float logit = Logits(scores.row).at[token];
    if (key_of(logit) < cut || key_of(logit) == cut && token > last_tie) continue;
    logprob = logit - largest - log_sum;
    Tops(p.tops).at[task.first_top + atomicAdd(tops_listed, 1)] = TokenLogprob(token, logprob);
  }
}

void main() {
  task = ConstTasks(p.tasks).at[group_y()];
  Scores scores;
  const bool finite = finish_logits(scores);
  DrawResult result = DrawResult(max(task.scored_token, 0), 0, 0, int(finite));
  if (finite && task.scored_token < 0) {
    const bool reports_processed = task.logprobs >= 0 && p.reports_processed != 0;
    Scores processed = edit(scores);
    result.token = processed.best.token;
    if (task.temperature != 0) result.token = sample_token(processed, reports_processed);
    if (reports_processed) scores = processed;
  }
  if (finite && task.logprobs >= 0) report(scores, result);
  if (thread_index() != 0) return;
  Results(p.results).at[group_y()] = result;
  if (task.slot >= 0) Ints(p.last_tokens).at[task.slot] = result.token;
}
