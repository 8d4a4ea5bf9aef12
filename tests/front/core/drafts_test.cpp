#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "front/core/drafts/pacer.h"
#include "tests/front/core/sim/simulator.h"

namespace relight::core::sim {
namespace {

using namespace std::chrono_literals;

Scenario with_draft(DraftMethod method) {
  Scenario scenario = plain_scenario();
  add_draft(scenario, method, 4);
  return scenario;
}

int32_t tokens_read_by_draft(const Outcome& outcome) {
  int32_t tokens = 0;
  for (const protocol::StepPlan& plan : outcome.plans) {
    for (const protocol::Row& row : plan.rows) tokens += row.drafting.count;
  }
  return tokens;
}

TEST(Drafts, ANetworkHalvesTheStepsOfOneStreamEvenIfStepsOverlap) {
  for (const DraftMethod method : {DraftMethod::kModel, DraftMethod::kMtp}) {
    for (const bool overlaps : {false, true}) {
      Scenario scenario = with_draft(method);
      scenario.workers.overlaps_steps = overlaps;
      scenario.add(text(0, 40), 200);
      EXPECT_LT(simulate(scenario).plans.size(), 100) << name_of(method) << overlaps;
    }
  }
}

TEST(Drafts, AGrammarKeepsTheGuessesThatItAllows) {
  Scenario scenario = with_draft(DraftMethod::kModel);
  scenario.add(text(0, 40), 200).spec.needs_masks = true;
  EXPECT_GT(simulate(scenario).stats.accepted_draft_tokens, 20);
}

TEST(Drafts, ADraftModelDoesNothingForABatchThatFillsTheDevice) {
  Scenario scenario = with_draft(DraftMethod::kModel);
  scenario.clock.free_tokens = 2;
  for (int i = 0; i < 16; ++i) scenario.add(text(i, 4), 100);
  EXPECT_EQ(tokens_read_by_draft(simulate(scenario)), 0);
}

TEST(Drafts, ADraftModelLeavesALongPromptUnreadIfRepliesAreShort) {
  Scenario scenario = with_draft(DraftMethod::kModel);
  scenario.clock.draft_share = 0.1F;
  scenario.add(text(0, 900), 6);
  EXPECT_EQ(tokens_read_by_draft(simulate(scenario)), 0);
  scenario.requests[0].spec.max_length += 100;
  EXPECT_GT(tokens_read_by_draft(simulate(scenario)), 900);
}

TEST(Drafts, ADraftModelSharesWhatItHasRead) {
  Scenario scenario = with_draft(DraftMethod::kModel);
  scenario.config.speculation.per_batch_size = {{1, 1, 2}};
  scenario.add(text(0, 300), 20);
  scenario.add(text(0, 310), 20).arrives = 5s;
  const int32_t read = tokens_read_by_draft(simulate(scenario));
  EXPECT_GT(read, 300);
  EXPECT_LT(read, 400);
}

// One stream, on a device whose passes take as long for a few tokens as for one.
class Pacing : public testing::Test {
 protected:
  // Returns the time for each token, where that of a plain step is 1.
  double run(int steps, int32_t percent_right, float draft_seconds) {
    double seconds = 0;
    int32_t tokens = 0;
    for (int step = 0; step < steps; ++step) {
      DraftPacer::Bid bid{.acceptance = pacer_.acceptance(tally_, true), .most = 8};
      pacer_.allot({&bid, 1}, 1);
      granted_ = bid.granted;
      int32_t right = 0;
      while (right < granted_ && random_.percent(percent_right)) ++right;
      std::vector<protocol::PassTime> passes(1 + granted_, {1, draft_seconds});
      passes[0] = {1 + granted_, 1 + 0.01F * granted_};
      pacer_.on_step(passes);
      pacer_.on_row(tally_, true, right, granted_);
      for (const protocol::PassTime& pass : passes) seconds += pass.seconds;
      tokens += right + 1;
    }
    return seconds / tokens;
  }

  DraftPacer pacer_;
  Tally tally_;
  Random random_{1};
  int32_t granted_ = 0;
};

TEST_F(Pacing, ComesNearTheBestNumberOfGuesses) {
  EXPECT_LT(run(2000, 70, 0.1F), 1.05 * 1.44 / 2.7731);  // Four.
}

TEST_F(Pacing, ADraftThatIsWrongOrSlowCostsLittle) {
  EXPECT_LT(run(2000, 0, 0.1F), 1.03);
  EXPECT_LT(run(2000, 0, 0.4F), 1.03);
  EXPECT_LT(run(2000, 60, 1), 1.03);
}

TEST_F(Pacing, GuessesReturnOnceTheyWouldPay) {
  run(1000, 0, 0.1F);
  run(100, 95, 0.1F);
  EXPECT_GE(granted_, 4);
}

}  // namespace
}  // namespace relight::core::sim
