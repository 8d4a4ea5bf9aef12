#pragma once

#include <cstdint>
#include <deque>
#include <set>
#include <vector>

#include "common/protocol/step.h"
#include "worker/backend/batch.h"
#include "worker/loop/steps/slot_table.h"

namespace relight::worker {

// The randomness for the token at `position`: the same whichever worker asks, and in whatever step.
float uniform_at(uint64_t seed, int32_t position);

// One plan, turned into a batch for the back end, and that batch's output back into a result.
class Step {
 public:
  // The table has applied the plan. A row whose adapter is not among `adapters` fails alone.
  Step(protocol::StepPlan plan, const SlotTable& slots,
       const std::set<protocol::AdapterId>& adapters);

  const protocol::StepPlan& plan() const { return plan_; }
  int32_t tokens() const { return static_cast<int32_t>(tokens_.size()); }

  // It borrows from this step, and from the table until that applies another plan.
  backend::Batch batch() const;

  // `output` is empty on a rank that does not sample.
  protocol::StepResult finish(backend::BatchOutput output) const;

 private:
  // What a row will find in the output.
  struct Expected {
    int32_t scores = 0;
    int32_t samples = 0;
    bool embedding = false;
    bool runnable = true;
  };

  void add_row(const protocol::Row& row, const Sequence& sequence, bool runnable);
  void mark_views(const protocol::Row& row, const Sequence& sequence, Token filler);
  int32_t add_scores(const protocol::Row& row, const Sequence& sequence, int32_t first_row);
  int32_t add_samples(const protocol::Row& row, const Sequence& sequence,
                      std::span<const Token> unknown);

  protocol::StepPlan plan_;
  std::vector<Token> tokens_;
  std::vector<backend::SequenceSpan> sequences_;
  std::vector<backend::Draw> draws_;
  std::deque<std::vector<backend::LogitEdit>> edits_;
  std::vector<Expected> expected_;
  bool has_view_rows_ = false;
};

}  // namespace relight::worker
