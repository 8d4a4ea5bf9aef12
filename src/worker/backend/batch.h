#pragma once

// One step's work as a back end sees it. The worker has checked all of it. The spans are borrowed
// until StepRunner::run returns.

#include <cstdint>
#include <span>
#include <vector>

#include "common/base/cache_shape.h"
#include "common/base/sampling.h"
#include "worker/backend/view_span.h"

namespace relight::backend {

// Consecutive positions of one sequence, which are consecutive rows of every activation.
struct SequenceSpan {
  int32_t slot = 0;
  int32_t first_row = 0;
  int32_t count = 0;
  int32_t first_position = 0;
  // Its table, line after line, up to first_position + count. Where a window has passed, an entry
  // is kNoBlock or a block that now holds something else.
  std::span<const int32_t> blocks;
  int32_t adapter = 0;  // 0 is none.
  // The sequence ends here and is to be pooled. Unless the pooling is kLast, the span
  // is the whole sequence.
  bool pooled = false;
  int32_t second_segment = 0;  // Unless 0, the position at which its second text begins.

  // With recurrent layers: the blocks of the state before the span, which are only read, and are
  // none at position 0. The saves ascend, and the last is at the span's end.
  std::span<const int32_t> state;
  std::span<const StateSave> saves;

  std::span<const ViewSpan> views;  // All of its sequence's.

  // A query at this position sees no key from here on.
  int32_t end_of_sight(int32_t position, bool sees_ahead) const {
    const ViewSpan* view = sees_ahead ? view_at(views, position) : nullptr;
    return view != nullptr ? view->place.end() : position + 1;
  }
};

// What the history and the request say about one token's logit.
struct LogitEdit {
  Token token = 0;
  float bias = 0;            // -infinity bans it.
  int32_t output_count = 0;  // For the frequency and presence penalties.
  bool repeated = false;     // It is in the prompt or the output: for the repetition penalty.
};

// One row whose logits are needed. In vLLM's order: grammar mask; raw logprobs; allowed mask and
// bias; repetition, frequency and presence penalties; then argmax, or temperature, min-p, top-k and
// top-p. If that bans every token, what the grammar alone allows is used instead.
struct Draw {
  int32_t row = 0;
  int32_t slot = 0;
  const SamplingParams* params = nullptr;  // Only the temperature, filters and penalties are read.

  // A prompt token to score from the raw logits. If there is one, nothing is sampled.
  Token scored_token = kNoToken;
  int32_t logprobs = kNoLogprobs;

  // The only randomness, in [0, 1). The sample is the first token, in order of id, at which the
  // running sum of the surviving probabilities passes this share of their total.
  float uniform = 0;

  std::span<const uint32_t> grammar_mask;  // Both masks allow everything if empty.
  std::span<const uint32_t> allowed_mask;
  std::span<const LogitEdit> edits;  // At most one a token.
};

struct Batch {
  // One a row. kNoToken stands for the slot's sample in the step before, which may be unread.
  std::span<const Token> tokens;
  std::span<const SequenceSpan> sequences;
  std::span<const Draw> draws;  // In order of row.
  bool allow_graphs = true;
  // It is for the draft network, whose operations differ from the model's. Its spans have no state,
  // and only the draft's columns of their tables need name blocks.
  bool is_draft = false;
  bool needs_every_row = false;  // A draft head will read them, so none may be left out.
};

struct Drawn {
  ScoredToken scored;
  bool finite = true;  // False if a raw logit was NaN or infinite.
};

// Empty on ranks that do not sample.
struct BatchOutput {
  std::vector<Drawn> drawn;                    // One a draw.
  std::vector<std::vector<float>> embeddings;  // One a pooled sequence; its rows end to end.
};

}  // namespace relight::backend
