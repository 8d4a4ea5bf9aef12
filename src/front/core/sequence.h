#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "front/core/cache/block_hash.h"
#include "front/core/cache/block_table.h"
#include "front/core/cache/holdings.h"
#include "front/core/drafts/drafter.h"
#include "front/core/drafts/guesses.h"
#include "front/core/sequence_spec.h"

namespace relight::core {

struct RequestParty;

// There is no prefill or decode phase: a step catches `planned` up with the tokens, and its result
// catches `computed` up with `planned`. Preemption and recovery only set the two back.
struct Sequence {
  SequenceSpec spec;  // Its tokens grow as they commit.

  int32_t computed = 0;  // Positions whose KV is stored and acknowledged.
  int32_t planned = 0;   // Those, and the positions in steps in flight.
  int32_t frontier = 0;  // The most that `computed` has been.
  int32_t scored = 0;    // Prompt scores reported.
  Looked looked;         // The furthest that a tower has come for it.

  std::optional<protocol::Slot> slot;  // It has one while it runs.
  Holdings holdings;
  std::optional<Swapped> swapped;  // Until it is back.
  std::vector<BlockHash> hashes;   // Of its full lines, as far as they have been needed.
  int32_t missed =
      0;  // Positions that it could have had from the cache, but for a snapshot or window.

  // How much of it the worker knows. Without this, its next row needs a record.
  struct Told {
    int32_t tokens = 0;
    int32_t lines = 0;
    BlockTable table;
  };
  std::optional<Told> told;

  int32_t rows_in_flight = 0;
  protocol::StepId last_step = 0;
  bool stale = false;  // Its rows in flight read damaged KV, so their results mean nothing.

  bool paused = false;
  std::optional<TokenMask> mask;  // For the next token, and kept until that commits.
  std::optional<PacedDrafter> drafter;
  Guesses guesses;

  RequestParty* request = nullptr;
  bool overtook = false;  // It was admitted ahead of one whose turn it was.
  bool has_run = false;
  int32_t times_passed_over = 0;  // For want of room for its adapter.

  SequenceId id() const { return spec.id; }
  int32_t length() const { return static_cast<int32_t>(spec.tokens.size()); }
  // It has a slot and blocks, but cannot run until its prefix has been copied into them.
  bool is_restoring() const { return !holdings.awaited.empty(); }

  bool pools() const { return spec.output == protocol::OutputKind::kEmbedding; }
  bool samples() const { return !pools() && spec.max_length > spec.prompt_length; }
  bool owes_scores() const {
    return spec.sampling.prompt_logprobs != kNoLogprobs && scored < spec.prompt_length - 1;
  }

  // How far it can be computed for now: the last position samples, which may have to wait.
  int32_t reach() const { return length() - (samples() && spec.needs_masks && !mask ? 1 : 0); }

  // How many positions may come from the prefix cache. The last must run, to give an output.
  int32_t reusable() const {
    if (spec.indivisible) return 0;
    return owes_scores() ? scored : length() - 1;
  }
};

}  // namespace relight::core
