#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/protocol/step.h"
#include "front/core/cache/kv_cache.h"
#include "front/core/drafts/pacer.h"
#include "front/core/replica.h"
#include "front/core/sequence.h"
#include "front/core/step.h"

namespace relight::core {

// Decides which guesses a decoding row checks, and what it asks of the draft network.
//
// A network guesses in the worker, right after a row has been sampled. Its guesses come back with
// that row's result and go out again with the next row, as n-grams do. So a grammar has time to see
// them, the first stage of a pipeline learns of them, and they are never more than a hint.
class Speculator {
 public:
  Speculator(const ReplicaConfig& config, KvCache& kv)
      : config_(config), settings_(config.speculation), kv_(kv) {}

  bool is_off() const { return is_off_; }
  // The network is never run again.
  void turn_off();
  bool feeds_head() const { return is_head(settings_.method) && !is_off_; }

  // Planning a step. It may come to nothing, unless `drafts_for` is called.
  void begin_step(const StepPolicy& policy, std::span<Sequence* const> running);
  // Whether its next row may be planned before its last has been read.
  bool lets_run_ahead(const Sequence& sequence) const;
  // For a row of one token, in a step that has `spare` more. It gets the blocks that they need.
  RowDrafts drafts_for(Sequence& sequence, int32_t spare);

  void on_step(const protocol::StepResult& result) { pacer_.on_step(result.passes); }
  // The row has committed, with so many samples, and the network has made these `proposals`.
  void on_commit(Sequence& sequence, const PlannedRow& row, int32_t samples,
                 std::vector<Token> proposals);
  void on_finished(const Sequence& sequence);

 private:
  bool runs_network() const { return has_network(settings_.method) && !is_off_; }
  std::optional<int32_t> pinned_guesses(int32_t batch) const;
  void allot(std::span<Sequence* const> running);
  int32_t room_for_proposals(const Sequence& sequence, int32_t length) const;

  std::vector<Token> look_up(Sequence& sequence, int32_t limit) const;
  protocol::DraftOrder order_for(const Sequence& sequence, int32_t end) const;

  const ReplicaConfig& config_;
  const Speculation& settings_;
  KvCache& kv_;
  DraftPacer pacer_;
  bool is_off_ = false;

  // Of the step that is being planned.
  int32_t most_guesses_ = 0;  // For each row.
  int32_t draft_tokens_left_ = 0;
};

}  // namespace relight::core
