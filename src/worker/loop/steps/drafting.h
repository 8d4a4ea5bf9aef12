#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/protocol/setup.h"
#include "worker/backend/communicator.h"
#include "worker/backend/step_runner.h"
#include "worker/loop/rank_grid.h"
#include "worker/loop/steps/slot_table.h"
#include "worker/models/drafts/drafter.h"

namespace relight::worker {

// Runs the draft network once the model has sampled a step: a head first absorbs every row, and
// then each pass adds one guess to each sequence that has ordered more. Every rank of the last
// stage does the same, and the first tells the others what was drawn.
class Drafting {
 public:
  struct Parts {
    const protocol::DraftConfig& config;
    const models::Drafter& network;
    backend::StepRunner& steps;
    backend::Operations operations;
    RankGrid grid;
    backend::Communicator* peers = nullptr;  // Null in a group of one.
  };

  explicit Drafting(const Parts& parts) : parts_(parts) {}

  static bool is_ordered(const protocol::StepPlan& plan);
  // Whether this rank has the samples, and speaks for the rest.
  bool leads() const { return parts_.grid.tensor_rank() == 0; }

  // Both need the table as this plan left it. `run` follows, and adds to the same result.
  void begin(const protocol::StepPlan& plan, const SlotTable& slots,
             const protocol::StepResult& result);
  Result<void> run(const protocol::StepPlan& plan, protocol::StepResult& result);

 private:
  // One row of the plan.
  struct Lane {
    const protocol::Row* row = nullptr;
    const Sequence* sequence = nullptr;
    int32_t first_sample = 0;  // Its position.
    int32_t samples = 0;
    std::vector<Token> fresh;  // From there on: the samples, and then the guesses.

    // Its span of the next pass, which is empty once it is done.
    int32_t next = 0;
    int32_t count = 0;
    int32_t origin = 0;  // For a head: the row that has its hidden state.

    int32_t end() const { return first_sample + static_cast<int32_t>(fresh.size()); }
    int32_t guesses() const { return static_cast<int32_t>(fresh.size()) - samples; }
    Token token_at(int32_t position) const;
    bool has_stopped() const;
  };
  struct Pass;

  void aim(Lane& lane, int32_t first_row) const;
  Result<void> absorb();
  // Returns how many tokens it ran.
  Result<int32_t> propose(bool is_first, bool allow_graphs);
  void add_draw(Pass& pass, const Lane& lane) const;
  // Gives every rank the first's.
  void share(std::vector<Token>& tokens) const;

  Parts parts_;
  // A head's position holds the token that follows it.
  const int32_t shift_ = is_head(parts_.config.method) ? 1 : 0;
  std::vector<Lane> lanes_;
};

}  // namespace relight::worker
