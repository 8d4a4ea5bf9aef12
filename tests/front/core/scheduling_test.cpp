#include <gtest/gtest.h>

#include <algorithm>

#include "tests/front/core/sim/model.h"
#include "tests/front/core/sim/simulator.h"

namespace relight::core::sim {
namespace {

using namespace std::chrono_literals;
using Ids = std::vector<SequenceId>;

int32_t tokens_run(const Outcome& outcome) {
  int32_t sum = 0;
  for (const protocol::StepPlan& plan : outcome.plans) {
    for (const protocol::Row& row : plan.rows) sum += row.count;
  }
  return sum;
}

Ids order_of_ending(const Outcome& outcome) {
  Ids ids;
  for (size_t id = 0; id < outcome.clients.size(); ++id) ids.push_back(id);
  std::ranges::stable_sort(ids, {}, [&](SequenceId id) { return outcome.clients[id].ended_at; });
  return ids;
}

TEST(Scheduling, ChoicesOfOnePromptComputeItOnce) {
  Scenario scenario = plain_scenario();
  for (int choice = 0; choice < 8; ++choice) scenario.add(text(1, 201), 1);
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(tokens_run(outcome), 201 + 7);
  EXPECT_EQ(outcome.clients[7].cached_tokens, 200);
}

TEST(Scheduling, ASequenceThatWaitsForItsPrefixHoldsUpNoOther) {
  Scenario scenario = plain_scenario();
  scenario.add(text(1, 20), 1);
  scenario.add(text(1, 20), 1);
  scenario.add(text(2, 20), 1);
  EXPECT_EQ(order_of_ending(simulate(scenario)), (Ids{0, 2, 1}));
}

TEST(Scheduling, SaltsAndAdaptersKeepPrefixesApart) {
  Scenario scenario = plain_scenario();
  scenario.config.max_num_seqs = scenario.config.max_loras = 1;
  scenario.add(text(1, 9), 1);
  scenario.add(text(1, 9), 1).spec.cache_salt = "a";
  scenario.add(text(1, 9), 1).spec.adapter = 1;
  scenario.add(text(1, 9), 1).spec.cache_salt = "a";
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(outcome.clients[1].cached_tokens, 0);
  EXPECT_EQ(outcome.clients[2].cached_tokens, 0);
  EXPECT_EQ(outcome.clients[3].cached_tokens, 8);
}

TEST(Scheduling, ADecodeIsInEveryStepOfAnOlderPrefill) {
  Scenario scenario = plain_scenario();
  scenario.add(text(1, 1000), 1).arrives = 100ms;
  scenario.add(text(2, 4), 40);
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(outcome.plans.size(), 40);
}

TEST(Scheduling, PriorityOrdersTheQueueOnlyUnderItsPolicy) {
  Scenario scenario = plain_scenario();
  scenario.config.max_num_seqs = 1;
  for (int priority : {2, 0, 1}) scenario.add(text(priority, 4), 2).spec.priority = priority;
  EXPECT_EQ(order_of_ending(simulate(scenario)), (Ids{0, 1, 2}));
  scenario.config.priority_policy = true;
  EXPECT_EQ(order_of_ending(simulate(scenario)), (Ids{1, 2, 0}));
}

TEST(Scheduling, TheYoungestIsPreempted) {
  Scenario scenario = plain_scenario();
  scenario.workers.blocks = 10;
  scenario.add(text(1, 8), 30);
  scenario.add(text(2, 8), 30);
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(outcome.stats.preemptions, 1);
  EXPECT_EQ(order_of_ending(outcome), (Ids{0, 1}));
}

TEST(Scheduling, APausedSequenceGivesUpItsSlot) {
  Scenario scenario = plain_scenario();
  scenario.config.max_num_seqs = 1;
  Request& slow_reader = scenario.add(text(1, 8), 30);
  slow_reader.pauses = 100ms;
  slow_reader.pause = 60s;
  scenario.add(text(2, 8), 30);
  EXPECT_LT(simulate(scenario).clients[1].ended_at, Time(1s));
}

TEST(Scheduling, ALateMaskDelaysOnlyItsOwnRow) {
  Scenario scenario = plain_scenario();
  Request& guided = scenario.add(text(1, 8), 3);
  guided.spec.needs_masks = true;
  guided.mask_delay = 10s;
  scenario.add(text(1, 12), 30);
  EXPECT_LT(simulate(scenario).clients[1].ended_at, Time(1s));
}

TEST(Scheduling, ABusyAdapterDoesNotStarveAnother) {
  Scenario scenario = plain_scenario();
  scenario.config.max_loras = 1;
  for (int i = 0; i < 100; ++i) {
    Request& request = scenario.add(text(i, 4), 30);
    request.spec.adapter = i == 1 ? 2 : 1;
    request.arrives = i * 100ms;
  }
  EXPECT_LT(simulate(scenario).clients[1].ended_at, Time(3s));
}

TEST(Scheduling, EveryStageOfAPipelineGetsItsShareOfDecodes) {
  Scenario scenario = plain_scenario();
  scenario.config.pipeline_stages = 4;
  for (int i = 0; i < 8; ++i) scenario.add(text(i, 4), 20);
  const Outcome outcome = simulate(scenario);
  for (int step = 1; step < 60; ++step) EXPECT_EQ(outcome.plans[step].rows.size(), 2) << step;
}

TEST(Scheduling, OverlappingStepsFollowUnreadTokensAndRunNothingExtra) {
  Scenario scenario = plain_scenario();
  scenario.workers.overlaps_steps = true;
  scenario.add(text(1, 4), 20);
  const Outcome outcome = simulate(scenario);
  ASSERT_EQ(outcome.plans.size(), 20);
  for (int step = 1; step < 20; ++step)
    EXPECT_TRUE(outcome.plans[step].rows[0].follows_unread_token);
}

TEST(Scheduling, SpeculationSavesStepsUnlessTheBatchIsLarge) {
  Scenario scenario = plain_scenario();
  scenario.config.speculation = {4, 1, 3, 16};
  scenario.add(text(0, 4), 200);
  EXPECT_LT(simulate(scenario).plans.size(), 160);

  for (int i = 1; i < 16; ++i) scenario.add(text(i, 4), 200);
  EXPECT_EQ(simulate(scenario).stats.drafts, 0);
}

TEST(Scheduling, OutputThatIsNotFiniteFailsItsRowAndIsNotCached) {
  Scenario scenario = plain_scenario();
  scenario.config.max_num_batched_tokens = 8;
  std::vector<Token> prompt = text(1, 21);
  prompt[2] = kOverflowToken;
  scenario.add(text(2, 4), 20);
  scenario.add(prompt, 5);
  scenario.add(prompt, 5).arrives = 1s;
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(outcome.failed(ErrorKind::kInternal), (Ids{1, 2}));
  EXPECT_EQ(outcome.clients[2].cached_tokens, 0);
  EXPECT_TRUE(outcome.faults.empty());
}

TEST(Scheduling, WhatCouldNeverRunIsRefusedAndBlocksNobody) {
  Scenario scenario = plain_scenario();
  scenario.workers.blocks = 20;
  scenario.add(text(1, 8), 100);
  scenario.add(text(2, 65), 1).spec.indivisible = true;
  scenario.add(text(3, 81), 1).arrives = 1s;
  scenario.add(text(4, 80), 1);
  EXPECT_EQ(simulate(scenario).failed(ErrorKind::kInvalidRequest), (Ids{0, 1, 2}));
}

}  // namespace
}  // namespace relight::core::sim
