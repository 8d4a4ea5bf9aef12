// Windows and recurrent states, at real sizes.

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/front/core/sim/model.h"
#include "tests/front/core/sim/simulator.h"

namespace relight::core::sim {
namespace {

using namespace std::chrono_literals;

const CacheShape kWindowed{.groups = {{}, {.window = 40, .columns = 5}}};
const CacheShape kRecurrent{.groups = {{}}, .state_blocks = 30};
const CacheShape kBoth{.groups = {{}, {.window = 40, .columns = 2}}, .state_blocks = 10};

Scenario with_cache(const CacheShape& shape, int32_t blocks = 2000) {
  Scenario scenario = plain_scenario();
  scenario.config.block_size = 16;
  scenario.config.max_num_batched_tokens = 256;
  scenario.workers = {.blocks = blocks, .max_model_len = 4096, .cache = shape};
  return scenario;
}

std::vector<Token> joined(std::vector<Token> start, const std::vector<Token>& rest) {
  start.insert(start.end(), rest.begin(), rest.end());
  return start;
}

std::vector<Token> with_its_reply(const Scenario& scenario, const SequenceSpec& spec) {
  std::vector<Token> tokens = spec.tokens;
  for (const ScoredToken& scored : expected_output(spec, scenario.workers.cache).tokens) {
    tokens.push_back(scored.token);
  }
  return tokens;
}

// It arrives once all before it have ended.
void add_later(Scenario& scenario, const std::vector<Token>& prompt, int32_t max_tokens) {
  const Duration arrives = scenario.requests.size() * 100s;
  scenario.add(prompt, max_tokens).arrives = arrives;
}

class Caches : public testing::TestWithParam<CacheShape> {};
INSTANTIATE_TEST_SUITE_P(Kinds, Caches, testing::Values(kWindowed, kRecurrent, kBoth));

TEST_P(Caches, AChatsNextTurnHitsWhereverItPartsNearAnEnd) {
  for (int32_t length = 300; length < 316; length += 3) {
    for (const int32_t shared : {length - 30, length - 4, length, length + 84, length + 99}) {
      Scenario scenario = with_cache(GetParam());
      scenario.add(text(1, length), 100);
      std::vector<Token> next = with_its_reply(scenario, scenario.requests[0].spec);
      next.resize(shared);
      scenario.add(joined(next, text(2, 50)), 1).arrives = 2s;
      EXPECT_GT(simulate(scenario).clients[1].cached_tokens, shared - 32)
          << length << " " << shared;
    }
  }
}

TEST_P(Caches, ASystemPromptHitsFromItsThirdUseThoughTheFirstTwoSharedMore) {
  Scenario scenario = with_cache(GetParam());
  const std::vector<Token> system = text(1, 500);
  for (const int32_t user : {2, 3}) {
    add_later(scenario, joined(joined(system, text(9, 20)), text(user, 300)), 5);
  }
  add_later(scenario, joined(system, text(4, 300)), 5);
  const Outcome outcome = simulate(scenario);
  EXPECT_GT(outcome.clients[2].cached_tokens, 500 - 32);
  if (GetParam().state_blocks > 0) {
    EXPECT_EQ(outcome.stats.lost_prefix_hits, 512 + 16);
  }
}

TEST_P(Caches, PromptsThatComeTogetherWaitForTheSnapshotWhereTheyBranch) {
  Scenario scenario = with_cache(GetParam());
  for (int32_t user = 2; user < 6; ++user) scenario.add(joined(text(1, 700), text(user, 200)), 5);
  const Outcome outcome = simulate(scenario);
  for (const int32_t i : {2, 3}) EXPECT_EQ(outcome.clients[i].cached_tokens, 688);
}

TEST_P(Caches, AKillRecomputesOnlyTheStepsInFlight) {
  Scenario scenario = with_cache(GetParam());
  scenario.workers.overlaps_steps = true;
  for (int32_t i = 0; i < 3; ++i) scenario.add(text(i, 80), 200);
  scenario.faults.accidents = {{.step = 100, .mishap = Mishap::kKill}};
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(outcome.faults.size(), 1);
  EXPECT_EQ(outcome.stats.recomputed_tokens, 2 * 3);
}

TEST_P(Caches, SnapshotsCostAPromptNoStep) {
  Scenario scenario = with_cache(GetParam());
  scenario.add(text(1, 3 * 256 - 5), 1);
  EXPECT_EQ(simulate(scenario).plans.size(), 3);
}

TEST(Windows, AContextRunsInAPoolThatCouldNotHoldAllItsLayers) {
  Scenario scenario = with_cache(kWindowed, 3000 / 16 + 1 + 5 * 4);
  scenario.add(text(1, 2900), 100);
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(outcome.clients[0].state, Client::State::kFinished);
  EXPECT_EQ(outcome.stats.preemptions, 0);
}

TEST(Windows, WhatTheyPassDoesNotPushOutThePlacesWhereHitsCome) {
  Scenario scenario = with_cache(kWindowed, 600);
  add_later(scenario, text(1, 400), 1);
  add_later(scenario, text(2, 3000), 1);  // It passes 900 blocks.
  add_later(scenario, text(1, 450), 1);
  EXPECT_EQ(simulate(scenario).clients[2].cached_tokens, 400);
}

TEST(States, ADamagedOneIsComputedAgainFromTheLastSnapshot) {
  Scenario scenario = with_cache(kRecurrent);
  scenario.add(text(1, 200), 200);
  scenario.faults.accidents = {{.step = 100, .mishap = Mishap::kDamageStateAndKill}};
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(outcome.stats.damaged_blocks, 1);
  EXPECT_EQ(outcome.stats.recomputed_tokens, 1 + (300 - 288));
}

TEST(States, ALongReplyLeavesOnlyItsLastSnapshots) {
  Scenario scenario = with_cache(kRecurrent, 500);
  add_later(scenario, text(1, 200), 1);
  add_later(scenario, text(2, 20), 2000);  // It completes 126 lines.
  add_later(scenario, text(1, 250), 1);
  EXPECT_EQ(simulate(scenario).clients[2].cached_tokens, 192);
}

}  // namespace
}  // namespace relight::core::sim
