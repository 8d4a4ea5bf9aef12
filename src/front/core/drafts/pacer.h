#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "common/protocol/step.h"
#include "front/core/drafts/guesses.h"
#include "front/core/drafts/pass_costs.h"

namespace relight::core {

// Chooses how many guesses each sequence gets, so that the batch makes the most tokens a second. It
// goes by how long passes have taken and how often guesses have been right.
class DraftPacer {
 public:
  struct Bid {
    double acceptance = 0;
    int32_t most = 0;
    int32_t backlog = 0;    // Tokens that a draft model must read before it can guess.
    int32_t remaining = 0;  // Tokens that the sequence is expected to generate yet.
    int32_t granted = 0;
  };

  // The bids are those of all the sequences that decode, which take `steps` steps to run once each.
  void allot(std::span<Bid> bids, int32_t steps) const;

  double acceptance(const Tally& own, bool greedy) const;
  // Of a reply that has come so far.
  int32_t expected_remainder(int32_t generated) const;

  // The model's pass, and then the draft's.
  void on_step(std::span<const protocol::PassTime> passes);
  // A sequence has had a row, in which so many of so many guesses were right.
  void on_row(Tally& own, bool greedy, int32_t right, int32_t guessed);
  void on_reply_ended(int32_t generated);

 private:
  // Returns the share of the time that the grants would save.
  double grant(std::span<Bid> bids, int32_t steps) const;
  double draft_seconds(double tokens) const;
  double backlog_seconds(int32_t tokens) const;

  PassCosts model_;
  PassCosts draft_;
  int32_t steps_drafted_ = 0;
  std::array<Tally, 2> tallies_;  // Of all that sample, and of all that are greedy.
  double usual_reply_ = 128;
};

}  // namespace relight::core
