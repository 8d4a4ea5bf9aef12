#include "commands/replay/script.h"

#include <gtest/gtest.h>

#include "tests/front/core/sim/fake_worker.h"
#include "tests/front/core/sim/simulator.h"

namespace relight::replay {
namespace {

namespace sim = core::sim;

engine::CrashReport report_of(const sim::Scenario& scenario, const core::event::FaultSeen& seen) {
  return {.worker = {.max_num_batched_tokens = scenario.config.max_num_batched_tokens,
                     .block_size = scenario.config.block_size},
          .vocabulary = sim::kVocabulary,
          .blocks = scenario.workers.blocks,
          .cache = scenario.workers.cache,
          .steps = seen.recent_steps};
}

void expect_same_shape(const protocol::Row& row, const core::RowShape& shape) {
  EXPECT_EQ(std::tie(row.slot, row.first, row.count, row.new_blocks),
            std::tie(shape.slot, shape.first, shape.count, shape.blocks));
  EXPECT_EQ(std::tie(row.state, row.saves), std::tie(shape.state, shape.saves));
  EXPECT_EQ(row.draft.size(), shape.drafts);
  EXPECT_EQ(row.produces_output, shape.produces_output);
  EXPECT_EQ(row.scores_prompt, shape.scores_prompt);
  EXPECT_EQ(!row.grammar_mask.empty(), shape.masked);
}

// The fake worker throws at a plan that breaks the protocol, or reads KV that was never written.
TEST(Script, RunsAnyReportsShapesOnNewWorkers) {
  size_t fills = 0;
  for (uint64_t seed = 0; seed < 300; ++seed) {
    SCOPED_TRACE(seed);
    sim::Scenario scenario = sim::random_scenario(seed);
    sim::add_accidents(scenario, {sim::Mishap::kKill}, 3);
    for (const core::event::FaultSeen& seen : sim::simulate(scenario).faults) {
      const Script script = write_script(report_of(scenario, seen));
      sim::KvMemory memory(size_t{1} * scenario.workers.blocks * scenario.config.block_size);
      sim::FakeWorker worker(scenario.config, scenario.workers, memory, scenario.clock);
      worker.doom();  // Fills leave the cache of a draft blank, which changes only its guesses.
      for (const protocol::StepPlan& plan : script.plans) {
        worker.accept(plan);
        worker.run_oldest();
      }

      fills += script.fills;
      ASSERT_EQ(script.plans.size(), script.fills + seen.recent_steps.size());
      for (size_t step = 0; step < seen.recent_steps.size(); ++step) {
        const std::vector<protocol::Row>& rows = script.plans[script.fills + step].rows;
        ASSERT_EQ(rows.size(), seen.recent_steps[step].rows.size());
        for (size_t i = 0; i < rows.size(); ++i) {
          expect_same_shape(rows[i], seen.recent_steps[step].rows[i]);
        }
      }
    }
  }
  EXPECT_GT(fills, 100);
}

TEST(Script, AReportOfWholeBlocksIsSpreadOverTheColumnsOfNewWorkers) {
  const engine::CrashReport report{.blocks = 4,
                                   .cache = CacheShape::plain(),
                                   .steps = {{.rows = {{.count = 1, .blocks = {3, 1}}}}}};
  const auto fitted = fit_to_cache(report, {.groups = {{}, {.window = 8}}});
  ASSERT_TRUE(fitted);
  EXPECT_EQ(fitted->blocks, 8);
  EXPECT_EQ(fitted->steps[0].rows[0].blocks, (std::vector{6, 7, 2, 3}));
  EXPECT_FALSE(fit_to_cache(report, {.groups = {{}}, .state_blocks = 1}));
}

TEST(Script, FillsASharedPrefixOnce) {
  const engine::CrashReport report{
      .worker = {.max_num_batched_tokens = 64, .block_size = 4},
      .vocabulary = 32,
      .cache = CacheShape::plain(),
      .steps = {{.rows = {{.slot = 0, .first = 9, .count = 1, .blocks = {5, 6, 7}},
                          {.slot = 1, .first = 10, .count = 1, .blocks = {5, 6, 2}}}},
                {.rows = {{.slot = 0, .first = 10, .count = 1, .blocks = {5, 6, 7}}}}}};
  const Script script = write_script(report);
  ASSERT_EQ(script.fills, 2);
  EXPECT_EQ(script.plans[0].rows.at(0).count, 9);
  EXPECT_EQ(script.plans[1].rows.at(0).first, 8);
  EXPECT_EQ(script.plans[1].rows.at(0).count, 2);
}

}  // namespace
}  // namespace relight::replay
