#pragma once

// What the front and a worker group exchange for each step. Nothing here holds a pointer.

#include <cstdint>
#include <optional>
#include <vector>

#include "common/base/cache_shape.h"
#include "common/base/sampling.h"
#include "common/protocol/pictures.h"
#include "common/protocol/tiers.h"

namespace relight::protocol {

using Epoch = uint32_t;  // Raised at each restart of a group.
using StepId = uint64_t;
using Slot = int32_t;  // A running sequence's place in the worker, below max_num_seqs.
using BlockId = int32_t;

using AdapterId = int32_t;  // Never reused while the front lives.
inline constexpr AdapterId kNoAdapter = 0;

enum class OutputKind : uint8_t { kTokens, kEmbedding };

// All that a worker knows of a sequence. It replaces whatever the slot held, and leaves it with no
// blocks. Admission, preemption and recovery all send this one record.
struct SequenceRecord {
  Slot slot = 0;
  std::vector<Token> tokens;  // The prompt, then what has been generated.
  int32_t prompt_length = 0;
  SamplingParams sampling;
  OutputKind output = OutputKind::kTokens;
  AdapterId adapter = kNoAdapter;
  // Unless 0, where a pair's second text begins, or the text that follows an embedder's prompt.
  int32_t second_segment = 0;
  std::vector<View> views;  // In the prompt, in order.

  bool operator==(const SequenceRecord&) const = default;
};

// What the draft network is to do for a sequence once its row has been sampled.
struct DraftOrder {
  // A draft model runs at most `count` of the tokens that it has not yet read. It has read those
  // before `first`, as far as the row's guesses turn out to be right.
  int32_t first = 0;
  int32_t count = 0;
  // Guesses at what follows the row's last sample. The table has room for as many more positions.
  int32_t proposals = 0;

  bool operator==(const DraftOrder&) const = default;
};

// Computes positions [first, first + count) of one sequence, whose KV before `first` is stored.
struct Row {
  Slot slot = 0;
  int32_t first = 0;
  int32_t count = 0;

  // Whole lines, appended to the slot's block table. What a window has passed may be kNoBlock, and
  // the front takes such blocks back without a word.
  std::vector<BlockId> new_blocks;
  std::vector<Token> new_tokens;  // Committed since the slot last heard; appended to its tokens.

  // The tokens past the slot's known ones that the row runs, in this order. Neither is remembered:
  // whatever commits comes back in a later row's `new_tokens`.
  bool follows_unread_token = false;  // The slot's sample in the step that is still in flight.
  std::vector<Token> draft;           // Guesses, each kept only if it is what gets sampled there.

  // The row reaches the end of its sequence: sample after it (and after each guess), or pool it.
  bool produces_output = false;
  // Scores the prompt token that follows each of the row's positions.
  bool scores_prompt = false;
  TokenMask grammar_mask;  // Empty if there is no grammar.

  // With recurrent layers: the state at `first`, unless that is 0, and where to write later ones.
  // They ascend to the row's end. No state is written where one is read, so a row that is cut short
  // or never acknowledged can simply run again.
  std::vector<BlockId> state;
  std::vector<StateSave> saves;

  // All rows' looks come first, in order. A row that has some may have no positions, and no states.
  std::vector<Look> looks;

  std::vector<TokenMask> masks_after_guesses;  // Under a grammar, one for each of `draft`.
  DraftOrder drafting;

  bool operator==(const Row&) const = default;
};

// A plan with nothing in it is valid, and shows that an idle worker still answers.
struct StepPlan {
  Epoch epoch = 0;
  StepId id = 0;
  std::vector<SequenceRecord> records;
  std::vector<BlockCheck> checks;  // Made before the rows run.
  std::vector<Row> rows;
  bool allow_graphs = true;
  CacheOrders cache;
  std::vector<ViewKey> forgotten_views;  // Before any look.
  bool feeds_head = false;               // The draft head stores its KV for every row.

  bool operator==(const StepPlan&) const = default;
};

struct RowResult {
  bool finite = true;  // If not, the row has no output and its KV must not be shared.
  // If the row samples: the accepted guesses and then one more token.
  std::vector<ScoredToken> tokens;
  // If it scores: the prompt's tokens at first + 1 onwards, as far as the row or the prompt goes.
  std::vector<ScoredToken> prompt_scores;
  std::vector<float> embedding;  // What the model's head gives, before its activation.
  std::vector<Token> proposals;  // At most as many as were ordered.

  bool operator==(const RowResult&) const = default;
};

// One forward pass, as the worker timed it.
struct PassTime {
  int32_t tokens = 0;
  float seconds = 0;

  bool operator==(const PassTime&) const = default;
};

struct StepResult {
  Epoch epoch = 0;
  StepId id = 0;
  std::vector<BlockId> damaged_blocks;  // Those of the plan's checks that failed on any rank.
  std::vector<RowResult> rows;          // In the plan's order.
  CopyReport copies;
  // If there is a draft network: the model's pass, and then those that the orders took.
  std::vector<PassTime> passes;

  bool operator==(const StepResult&) const = default;
};

}  // namespace relight::protocol
