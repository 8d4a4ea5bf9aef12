// KV in host memory and on disk, and what a new front finds. The simulator checks every token.

#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <vector>

#include "front/core/cache/block_pool.h"
#include "tests/front/core/sim/model.h"
#include "tests/front/core/sim/simulator.h"

namespace relight::core::sim {
namespace {

using namespace std::chrono_literals;

constexpr int32_t kPrefix = 320;
constexpr SequenceId kReturning = 5;

class KvTiers : public testing::TestWithParam<CacheShape> {
 protected:
  // The device has room for a little more than one such prompt.
  static Scenario small_device() {
    Scenario scenario = plain_scenario();
    scenario.config.block_size = 16;
    const auto blocks = static_cast<int32_t>(GetParam().blocks_needed(480, 64, 16));
    scenario.workers = {.blocks = blocks, .max_model_len = 480, .cache = GetParam()};
    return scenario;
  }

  // A prompt, four others that evict it, and the first again at 5 s.
  static Scenario evicted_prefix(int32_t host_blocks = 1000) {
    Scenario scenario = small_device();
    add_host_memory(scenario, host_blocks);
    for (const int seed : {1, 2, 3, 4, 5, 1}) {
      const Duration arrives = scenario.requests.size() * 1s;
      scenario.add(text(seed, kPrefix + 5), 4).arrives = arrives;
    }
    return scenario;
  }

  static Scenario crowd() {
    Scenario scenario = small_device();
    scenario.workers.blocks += 2 * GetParam().state_blocks;
    for (int seed = 0; seed < 4; ++seed) scenario.add(text(seed, 20), 440);
    return scenario;
  }

  static int64_t tokens_run(const Outcome& outcome) {
    int64_t tokens = 0;
    for (const protocol::StepPlan& plan : outcome.plans) {
      for (const protocol::Row& row : plan.rows) tokens += row.count;
    }
    return tokens;
  }
};

INSTANTIATE_TEST_SUITE_P(
    Kinds, KvTiers,
    testing::Values(CacheShape::plain(), CacheShape{.groups = {{}, {.window = 40, .columns = 2}}},
                    CacheShape{.groups = {{}}, .state_blocks = 3},
                    CacheShape{.groups = {{}, {.window = 40}}, .state_blocks = 2}));

TEST_P(KvTiers, AnEvictedPrefixComesBackOnlyIfItHasSomewhereToGo) {
  Scenario scenario = evicted_prefix();
  const Outcome kept = simulate(scenario);
  EXPECT_EQ(kept.clients[kReturning].cached_tokens, kPrefix);
  EXPECT_EQ(kept.stats.tiers.restored_tokens, kPrefix);

  scenario.config.tiers.keeps_evicted = false;
  const Outcome only_swapping = simulate(scenario);
  EXPECT_EQ(only_swapping.clients[kReturning].cached_tokens, 0);
  EXPECT_EQ(only_swapping.stats.tiers.stored_bytes, 0);
}

TEST_P(KvTiers, NothingIsCopiedWhileTheDeviceHasRoom) {
  Scenario scenario = evicted_prefix();
  scenario.workers.blocks *= 20;
  add_disk(scenario, 1000);
  EXPECT_EQ(simulate(scenario).stats.tiers.stored_bytes, 0);
}

TEST_P(KvTiers, AKillInAnyCopyChangesNoToken) {
  int32_t struck = 0;
  for (bool strikes = true; strikes; ++struck) {
    SCOPED_TRACE(struck);
    Scenario scenario = evicted_prefix(48);
    add_disk(scenario, 1000);
    scenario.faults.in_copies = {{struck, Mishap::kKill}};
    const Outcome outcome = simulate(scenario);
    EXPECT_TRUE(outcome.failed(ErrorKind::kUnavailable).empty());
    strikes = outcome.mishaps > 0;
  }
  EXPECT_GT(struck, 10);
}

TEST_P(KvTiers, APreemptedSequenceComputesNothingTwiceWithOrWithoutPrefixCaching) {
  for (const bool caching : {false, true}) {
    Scenario scenario = crowd();
    scenario.config.prefix_caching = caching;
    add_host_memory(scenario, 1000);
    scenario.config.tiers.keeps_evicted = false;
    const Outcome outcome = simulate(scenario);
    ASSERT_GT(outcome.stats.preemptions, 0);
    EXPECT_GT(outcome.stats.tiers.restored_tokens, 0);
    EXPECT_EQ(tokens_run(outcome), 4 * 459);
    EXPECT_EQ(outcome.stats.swapped, 0);
    if (!caching) {
      EXPECT_EQ(outcome.stats.tiers.host_bytes_used, 0);
    }
  }
}

TEST_P(KvTiers, ANewFrontFindsWhatTheDeviceAndHostMemoryHold) {
  Scenario scenario = evicted_prefix();
  scenario.add(scenario.requests[4].spec.tokens, 4).arrives = 4800ms;
  scenario.faults.front_deaths = {4500ms};
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(outcome.clients[kReturning].cached_tokens, kPrefix);
  EXPECT_EQ(outcome.clients.back().cached_tokens, kPrefix);
  EXPECT_EQ(outcome.stats.tiers.restored_tokens, kPrefix);
}

TEST_P(KvTiers, AReplyGoesOnFromItsLastWholeBlockUnderANewFront) {
  Scenario scenario = small_device();
  scenario.add(text(1, 100), 300);
  scenario.faults.front_deaths = {2s};
  EXPECT_LE(tokens_run(simulate(scenario)), 400 + 16 + 2);
}

TEST_P(KvTiers, AShutdownSavesAPrefixThatIsLargerThanHostMemory) {
  Scenario scenario = small_device();
  add_host_memory(scenario, 8);
  add_disk(scenario, 1000);
  scenario.add(text(1, kPrefix + 5), 4);
  scenario.add(text(1, kPrefix + 5), 4).arrives = 5s;
  scenario.faults.restart = 1s;
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(outcome.clients.back().cached_tokens, kPrefix);
  EXPECT_EQ(outcome.stats.tiers.host_bytes_held, 0);

  scenario.faults.disk_damage = 100;
  const Outcome damaged = simulate(scenario);
  EXPECT_EQ(damaged.clients.back().cached_tokens, 0);
  EXPECT_GT(damaged.stats.tiers.failed_reads, 0);
}

TEST_P(KvTiers, AStuckOrFullDiskDelaysNobody) {
  const Outcome calm = simulate(evicted_prefix());
  for (const bool is_stuck : {true, false}) {
    Scenario scenario = evicted_prefix();
    add_disk(scenario, 1000);
    (is_stuck ? scenario.faults.disk_speed : scenario.faults.disk_is_full_at) = 0;
    const Outcome outcome = simulate(scenario);
    EXPECT_EQ(outcome.clients[kReturning].cached_tokens, kPrefix);
    for (size_t id = 0; id < calm.clients.size(); ++id) {
      EXPECT_LT(outcome.clients[id].ended_at, calm.clients[id].ended_at + 30ms);
    }
  }
}

TEST_P(KvTiers, ASlowDiskIsWaitedForOnlyOnceAndBriefly) {
  Scenario scenario = small_device();
  add_host_memory(scenario, 100);
  add_disk(scenario, 1000);
  for (const Duration arrives : {0s, 60s}) scenario.add(text(1, kPrefix + 5), 4).arrives = arrives;
  scenario.faults.restart = 1s;
  scenario.faults.disk_speed = 1;
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(outcome.stats.tiers.disk_stalls, 1);
  EXPECT_LT(outcome.clients.back().ended_at, Time(60s + 700ms));
}

TEST_P(KvTiers, CopiesThatCrashWorkersStopAndNobodyIsBlamed) {
  Scenario scenario = evicted_prefix();
  for (int32_t step = 0; step < 100; ++step) scenario.faults.in_copies.push_back({step});
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(outcome.faults.size(), 1);
  EXPECT_EQ(outcome.stats.culprits, 0);
}

TEST(CopyOverlap, OthersDecodeWhileAPrefixArrivesAndFewStepsWaitForAStore) {
  Scenario scenario = plain_scenario();
  scenario.workers.blocks = 256;
  add_host_memory(scenario, 4000);
  for (int seed = 0; seed < 40; ++seed) scenario.add(text(seed, 40), 8).arrives = seed * 200ms;
  const Outcome steady = simulate(scenario);
  EXPECT_GT(steady.stats.tiers.stored_bytes, 200 * scenario.workers.bytes_per_block);
  EXPECT_EQ(steady.fenced_copies, 0);

  scenario.add(text(99, 4), 200).arrives = 9s;
  scenario.add(text(0, 40), 8).arrives = 10s;
  const auto loads = [](const protocol::StepPlan& plan) {
    return std::ranges::count(plan.cache.copies, protocol::Route::kLoad, &protocol::Copy::route);
  };
  const Outcome outcome = simulate(scenario);
  const auto plan = std::ranges::find_if(outcome.plans, loads);
  ASSERT_NE(plan, outcome.plans.end());
  EXPECT_EQ(plan->rows.size(), 1);
}

TEST(Labels, OnlyWholeEntriesOfAKnownSizeAreAdopted) {
  const auto label = [](int32_t block, int32_t size, int32_t index, uint64_t key, uint64_t stamp) {
    return protocol::Label{
        .block = block, .size = size, .index = index, .key = {key}, .stamp = stamp};
  };
  BlockPool pool(10);
  pool.adopt({label(5, 2, 0, 10, 1), label(2, 2, 1, 10, 1),  // Whole.
              label(3, 2, 0, 11, 2),                         // Torn.
              label(4, 1, 0, 12, 3), label(6, 1, 0, 12, 4),  // Twins.
              label(7, 2, 0, 13, 5), label(7, 2, 1, 13, 5), label(99, 1, 0, 14, 6)},
             std::vector{1, 2}, Coldest::kEarliest);
  std::vector<protocol::BlockId> blocks;
  pool.append_blocks(*pool.find({10}), blocks);
  EXPECT_EQ(blocks, (std::vector{5, 2}));
  EXPECT_EQ(pool.find({12}), 6);
  EXPECT_EQ(pool.by_age(), (std::list{5, 6}));
  EXPECT_EQ(pool.empty_blocks(), 7);
  EXPECT_FALSE(pool.trust(6));

  std::vector<protocol::Label> erased;
  pool.take_labels(protocol::Tier::kDevice, erased);
  std::ranges::sort(erased);
  EXPECT_EQ(erased, (std::vector<protocol::Label>{{.block = 3}, {.block = 4}, {.block = 7}}));
}

}  // namespace
}  // namespace relight::core::sim
