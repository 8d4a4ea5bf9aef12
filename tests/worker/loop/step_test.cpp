#include "worker/loop/steps/step.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <random>

#include "tests/support/results.h"

namespace relight::worker {
namespace {

using protocol::Row;
using protocol::StepPlan;

constexpr Limits kLimits{.vocabulary = 100,
                         .max_model_len = 40,
                         .slots = 4,
                         .step_tokens = 24,
                         .max_logprobs = 5,
                         .max_loras = 1,
                         .block_size = 16,
                         .blocks = 8,
                         .overlaps_steps = true};

// One sequence, all of it in one row that samples.
StepPlan plan_for(const std::vector<Token>& tokens, const SamplingParams& sampling = {}) {
  const auto length = static_cast<int32_t>(tokens.size());
  return {.records = {{.slot = 1, .tokens = tokens, .prompt_length = length, .sampling = sampling}},
          .rows = {{.slot = 1, .count = length, .new_blocks = {3}, .produces_output = true}}};
}

StepPlan with_draft(StepPlan plan, const std::vector<Token>& draft) {
  plan.rows[0].draft = draft;
  plan.rows[0].count += static_cast<int32_t>(draft.size());
  return plan;
}

backend::BatchOutput sampled(const std::vector<Token>& tokens) {
  backend::BatchOutput output;
  for (const Token token : tokens) output.drawn.push_back({{token}, token != kNoToken});
  return output;
}

std::vector<Token> tokens_of(const std::vector<ScoredToken>& scored) {
  std::vector<Token> tokens(scored.size());
  std::ranges::transform(scored, tokens.begin(), &ScoredToken::token);
  return tokens;
}

using Edits = std::map<Token, std::tuple<float, int32_t, bool>>;

Edits edits_of(const backend::Draw& draw) {
  Edits edits;
  for (const backend::LogitEdit& edit : draw.edits) {
    EXPECT_TRUE(edits.try_emplace(edit.token, edit.bias, edit.output_count, edit.repeated).second);
  }
  return edits;
}

struct Steps : testing::Test {
  Step build(const StepPlan& plan) {
    must(slots.apply(plan));
    return {plan, slots, {}};
  }

  SlotTable slots{kLimits};
};

TEST_F(Steps, NoBadPlanReachesAKernel) {
  const std::vector<std::pair<const char*, std::function<void(StepPlan&)>>> damages = {
      {"slot that does not exist", [](StepPlan& p) { p.records[0].slot = 4; }},
      {"prompt length", [](StepPlan& p) { p.records[0].prompt_length = 4; }},
      {"vocabulary", [](StepPlan& p) { p.records[0].tokens[0] = 100; }},
      {"vocabulary", [](StepPlan& p) { p.rows[0].new_tokens = {-1}; }},
      {"vocabulary", [](StepPlan& p) { p = with_draft(p, {100}); }},
      {"logprobs", [](StepPlan& p) { p.records[0].sampling.prompt_logprobs = 6; }},
      {"no record", [](StepPlan& p) { p.rows[0].slot = 2; }},
      {"no record", [](StepPlan& p) { p.rows[0].slot = -1; }},
      {"block outside", [](StepPlan& p) { p.rows[0].new_blocks = {8}; }},
      {"block table", [](StepPlan& p) { p.rows[0].new_blocks = {}; }},
      {"check outside", [](StepPlan& p) { p.checks = {{0, 17}}; }},
      {"check outside", [](StepPlan& p) { p.checks = {{8, 1}}; }},
      {"context", [](StepPlan& p) { p.rows[0].first = INT32_MAX; }},
      {"context", [](StepPlan& p) { p.rows[0].count = 0; }},
      {"fit its sequence", [](StepPlan& p) { p.rows[0].count = 2; }},
      {"fit its sequence", [](StepPlan& p) { p.rows[0] = {.slot = 1, .count = 4}; }},
      {"two rows", [](StepPlan& p) { p.rows.push_back(p.rows[0]); }},
      {"too many tokens",
       [](StepPlan& p) {
         p = plan_for(std::vector(25, 1));
         p.rows[0].new_blocks = {0, 1};
       }},
      {"token before it",
       [](StepPlan& p) {
         p.rows[0].first = 3;
         p.rows[0].count = 0;
         p = with_draft(p, {1});
       }},
      {"unread token",
       [](StepPlan& p) {
         p.records[0].sampling.presence_penalty = 1;
         p.rows[0].follows_unread_token = true;
         ++p.rows[0].count;
       }},
  };
  for (const auto& [complaint, damage] : damages) {
    StepPlan plan = plan_for({1, 2, 3});
    ASSERT_TRUE(SlotTable(kLimits).apply(plan));
    damage(plan);
    EXPECT_TRUE(fails_with(SlotTable(kLimits).apply(plan), complaint));
  }
}

TEST_F(Steps, NoBadViewReachesATower) {
  const std::vector<std::pair<const char*, std::function<void(StepPlan&)>>> damages = {
      {"does not take", [](StepPlan& p) { p.records[0].views[0].place.columns = 0; }},
      {"does not take", [](StepPlan& p) { p.records[0].views[0].place.columns = 4; }},
      {"outside their prompt", [](StepPlan& p) { p.records[0].views[0].place.first = INT32_MAX; }},
      {"overlap", [](StepPlan& p) { p.records[0].views.push_back(p.records[0].views[0]); }},
      {"does not exist", [](StepPlan& p) { p.rows[0].looks[0].view = 1; }},
      {"does not exist", [](StepPlan& p) { p.rows[0].looks[0].end_stage = 3; }},
      {"pixels", [](StepPlan& p) { p.rows[0].looks[0].pixels.pop_back(); }},
      {"more than look",
       [](StepPlan& p) {
         p.rows[0].first = 12;
         p.rows[0].count = 0;
       }},
      {"seen whole",
       [](StepPlan& p) {
         p.rows[0].count = 3;
         p.rows[0].produces_output = false;
       }},
  };
  Limits limits = kLimits;
  limits.tower = {.stages = 2, .patch_size = 1, .merge = 1, .longest_side = 4, .seen_whole = true};
  limits.view_tokens = 6;
  StepPlan good = plan_for(std::vector(12, 1));
  good.records[0].views = {{.place = {.first = 1, .columns = 2, .rows = 2}}};
  good.rows[0].looks = {{.end_stage = 2, .pixels = std::vector<uint8_t>(12)}};
  ASSERT_TRUE(SlotTable(limits).apply(good));
  EXPECT_FALSE(SlotTable(kLimits).apply(good));
  for (const auto& [complaint, damage] : damages) {
    StepPlan plan = good;
    damage(plan);
    EXPECT_TRUE(fails_with(SlotTable(limits).apply(plan), complaint));
  }
}

TEST_F(Steps, NoBadWindowOrStateReachesAKernel) {
  const CacheShape hybrid{.groups = {{}, {.window = 4}}, .state_blocks = 2};
  const std::vector<std::pair<const char*, std::function<void(Row&)>>> damages = {
      {"block outside", [](Row& row) { row.new_blocks[0] = kNoBlock; }},
      {"block outside", [](Row& row) { row.new_blocks[3] = kNoBlock; }},
      {"part of a block table", [](Row& row) { row.new_blocks.pop_back(); }},
      {"end of its block table", [](Row& row) { row.new_blocks.resize(2); }},
      {"no state to start from", [](Row& row) { row.state.pop_back(); }},
      {"state outside", [](Row& row) { row.saves[0].blocks[1] = 9; }},
      {"out of order", [](Row& row) { row.saves[0].position = 22; }},
      {"do not fit their row", [](Row& row) { row.saves.pop_back(); }},
      {"written over", [](Row& row) { row.saves[1].blocks = row.state; }},
      {"written over", [](Row& row) { row.saves[1].blocks = row.saves[0].blocks; }},
  };
  Limits limits = kLimits;
  limits.blocks = 9;
  StepPlan good = plan_for(std::vector(22, 1));
  good.rows[0] = {.slot = 1,
                  .first = 20,
                  .count = 2,
                  .new_blocks = {0, kNoBlock, 1, 2},
                  .state = {3, 4},
                  .saves = {{21, {5, 6}}, {22, {7, 8}}}};
  for (const auto& [complaint, damage] : damages) {
    StepPlan plan = good;
    damage(plan.rows[0]);
    EXPECT_TRUE(fails_with(SlotTable(limits, hybrid).apply(plan), complaint));
  }

  SlotTable table(limits, hybrid);
  ASSERT_TRUE(table.apply(good));
  EXPECT_TRUE(
      fails_with(table.apply({.rows = {{.slot = 1, .first = 3, .count = 1}}}), "goes back"));
}

TEST_F(Steps, EditsFollowVllmsRules) {
  StepPlan plan = plan_for({5, 6, 7, 7}, {.repetition_penalty = 1.1F,
                                          .min_tokens = 3,
                                          .stop_tokens = {9, 500},
                                          .logit_bias = {{5, 2}},
                                          .allowed_tokens = {1, 33},
                                          .bad_words = {{7, 7, 20}, {6, 7, 7, 21}, {22}}});
  plan.records[0].prompt_length = 2;
  const Step step = build(plan);
  const backend::Draw& draw = step.batch().draws.back();
  const std::tuple<float, int32_t, bool> banned(-INFINITY, 0, false);
  EXPECT_EQ(edits_of(draw), (Edits{{5, {2, 0, true}},
                                   {6, {0, 0, true}},
                                   {7, {0, 2, true}},
                                   {9, banned},
                                   {20, banned},
                                   {22, banned}}));
  EXPECT_EQ(TokenMask(draw.allowed_mask.begin(), draw.allowed_mask.end()), (TokenMask{2, 2, 0, 0}));
}

// As a step of its own, behind a draft, or on a new worker after a crash.
TEST_F(Steps, ADrawIsTheSameHoweverItsPositionIsReached) {
  std::mt19937 random(3);
  const SamplingParams sampling{.frequency_penalty = 1,
                                .seed = 42,
                                .min_tokens = 4,
                                .stop_tokens = {0},
                                .bad_words = {{1, 2}, {3, 1, 0}}};
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<Token> output(8);
    for (Token& token : output) token = static_cast<Token>(random() % 4);
    SlotTable drafting(kLimits);
    const StepPlan drafted = with_draft(plan_for({9}, sampling), output);
    must(drafting.apply(drafted));
    const Step all_at_once(drafted, drafting, {});

    StepPlan resumed = plan_for({9}, sampling);
    build(resumed);
    for (int32_t i = 1; i <= 8; ++i) {
      const Token token = output[i - 1];
      const Step next = build({.rows = {{.slot = 1,
                                         .first = i,
                                         .count = 1,
                                         .new_tokens = {token},
                                         .produces_output = true}}});
      resumed.records[0].tokens.push_back(token);
      ++resumed.rows[0].count;
      SlotTable fresh(kLimits);
      must(fresh.apply(resumed));
      const Step after_crash(resumed, fresh, {});
      for (const backend::Draw& other :
           {all_at_once.batch().draws[i], after_crash.batch().draws[0]}) {
        ASSERT_EQ(edits_of(other), edits_of(next.batch().draws[0]));
        ASSERT_EQ(other.uniform, next.batch().draws[0].uniform);
      }
    }
  }
}

TEST_F(Steps, ADraftIsKeptAsFarAsItWasRight) {
  const Step step = build(with_draft(plan_for({1, 2}), {10, 11}));
  const auto kept = [&](const std::vector<Token>& samples) {
    return tokens_of(step.finish(sampled(samples)).rows.at(0).tokens);
  };
  EXPECT_EQ(kept({10, 11, 12}), (std::vector{10, 11, 12}));
  EXPECT_EQ(kept({10, 50, kNoToken}), (std::vector{10, 50}));
  EXPECT_EQ(kept({50, 11, 12}), (std::vector{50}));
  EXPECT_EQ(kept({10, kNoToken, 12}), (std::vector{10}));
}

TEST_F(Steps, APromptIsScoredAcrossChunksAndThenSampled) {
  StepPlan plan = plan_for({1, 2, 3, 4}, {.prompt_logprobs = 2});
  plan.rows[0] = {.slot = 1, .count = 2, .new_blocks = {3}, .scores_prompt = true};
  const Step first = build(plan);
  EXPECT_EQ(first.batch().draws.size(), 2);
  EXPECT_EQ(first.batch().draws[1].scored_token, 3);

  const Step second = build(
      {.rows = {Row{
           .slot = 1, .first = 2, .count = 2, .produces_output = true, .scores_prompt = true}}});
  EXPECT_EQ(second.batch().draws[0].scored_token, 4);
  EXPECT_EQ(second.batch().draws[1].scored_token, kNoToken);
  const protocol::RowResult row = second.finish(sampled({4, 9})).rows.at(0);
  EXPECT_EQ(tokens_of(row.prompt_scores), std::vector{4});
  EXPECT_EQ(tokens_of(row.tokens), std::vector{9});
}

TEST_F(Steps, ABadRowFailsAlone) {
  StepPlan plan;
  for (protocol::Slot slot = 0; slot < 4; ++slot) {
    plan.records.push_back({.slot = slot, .tokens = {1}, .prompt_length = 1});
    plan.rows.push_back({.slot = slot, .count = 1, .new_blocks = {slot}, .produces_output = true});
  }
  plan.records[1].output = protocol::OutputKind::kEmbedding;
  plan.records[2].adapter = 7;  // Not loaded.
  backend::BatchOutput output = sampled({kNoToken, 5, 6});
  output.embeddings = {{1, NAN}};
  const protocol::RowResult failed{.finite = false};
  EXPECT_EQ(build(plan).finish(output).rows,
            (std::vector<protocol::RowResult>{failed, failed, failed, {.tokens = {{6}}}}));
}

TEST(Randomness, IsUniformOverPositionsAndOverNeighbouringSeeds) {
  constexpr int kDraws = 40'000;
  std::array<int, 16> pairs{};
  for (int i = 0; i < kDraws; ++i) {
    const auto along = static_cast<size_t>(uniform_at(0, i) * 4);
    ++pairs.at(along * 4 + static_cast<size_t>(uniform_at(i, 7) * 4));
  }
  for (const int count : pairs) EXPECT_NEAR(count, kDraws / 16.0, 200);
}

}  // namespace
}  // namespace relight::worker
