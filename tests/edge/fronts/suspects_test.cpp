#include "edge/fronts/suspects.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <random>
#include <vector>

namespace relight::edge {
namespace {

using namespace std::chrono_literals;
using calls::CallId;

struct Search {
  std::vector<CallId> convicted;
  int crashes = 0;
};

// Each tick, the calls that a front holds make progress in a random order, and a culprit crashes it
// once it has been there for `fuse` ticks. One in eight innocents is too slow ever to show
// progress.
Search search(CallId calls, const std::set<CallId>& culprits, int fuse, uint32_t seed) {
  std::mt19937 random(seed);
  Suspects suspects(3s);
  Search outcome;
  std::set<CallId> waiting;
  for (CallId id = 0; id < calls; ++id) waiting.insert(id);
  std::map<CallId, int> held;
  for (Time now; now < Time(1h) && outcome.convicted.size() < culprits.size(); now += 1s) {
    suspects.advance(now);
    std::erase_if(waiting,
                  [&](CallId id) { return suspects.may_send(id) && held.emplace(id, 0).second; });
    std::vector<CallId> order;
    order.reserve(held.size());
    for (const auto& [id, ticks] : held) order.push_back(id);
    std::ranges::shuffle(order, random);
    for (const CallId id : order) {
      if (!culprits.contains(id)) {
        if (fuse > 0 || id % 8 != 7) suspects.clear(id);
      } else if (held[id]++ >= fuse) {
        ++outcome.crashes;
        waiting.insert(order.begin(), order.end());
        if (const std::optional<CallId> culprit = suspects.on_crash(order)) {
          outcome.convicted.push_back(*culprit);
          waiting.erase(*culprit);
          suspects.clear(*culprit);
        }
        suspects.on_front_lost();
        held.clear();
        break;
      }
    }
  }
  std::ranges::sort(outcome.convicted);
  return outcome;
}

TEST(Suspects, ALoneCulpritCostsThreeFronts) { EXPECT_EQ(search(1, {0}, 0, 0).crashes, 3); }

TEST(Suspects, OnlyTheCulpritIsConvictedAndCrashesGrowWithTheLogarithm) {
  for (uint32_t seed = 0; seed < 300; ++seed) {
    const CallId calls = 1 + (seed % 100);
    const CallId culprit = uint64_t{seed} * 7919 % calls;
    const Search outcome = search(calls, {culprit}, 0, seed);
    ASSERT_EQ(outcome.convicted, std::vector{culprit}) << seed;
    EXPECT_LE(outcome.crashes, 3 + static_cast<int>(std::bit_width(calls))) << seed;
  }
}

TEST(Suspects, SeveralCulpritsAreAllFound) {
  for (uint32_t seed = 0; seed < 100; ++seed) {
    EXPECT_EQ(search(20, {2, 3, 17}, 0, seed).convicted, (std::vector<CallId>{2, 3, 17})) << seed;
  }
}

TEST(Suspects, OneThatKillsOnlyAfterItsTrialIsFoundToo) {
  EXPECT_EQ(search(20, {4}, 10, 0).convicted, std::vector<CallId>{4});
}

TEST(Suspects, DeathsFromOutsideHoldNobodyBack) {
  Suspects suspects(3s);
  for (int death = 0; death < 10; ++death) suspects.on_front_lost();
  suspects.advance({});
  EXPECT_TRUE(suspects.may_send(1));
}

}  // namespace
}  // namespace relight::edge
