#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <tuple>
#include <vector>

#include "front/telemetry/status_board.h"
#include "front/threads/event_loop.h"
#include "tests/support/results.h"

namespace relight::engine {
namespace {

using namespace std::chrono_literals;
using core::Phase;
using Replicas = std::vector<core::ReplicaStats>;

auto verdict(const Replicas& replicas, Duration later = {}, bool draining = false,
             const std::optional<Error>& failure = {}) {
  const Health health = judge_health(replicas, Time() + later, draining, failure);
  return std::tuple(health.state, health.healthy, health.ready);
}

TEST(Health, FollowsTheTable) {
  const Replicas serving = {{.phase = Phase::kServing}};
  const Replicas recovering = {{.phase = Phase::kRecovering}};
  EXPECT_EQ(verdict({{.phase = Phase::kStarting}}), std::tuple(State::kStarting, false, false));
  EXPECT_EQ(verdict(serving), std::tuple(State::kServing, true, true));
  EXPECT_EQ(verdict(recovering, 1999ms), std::tuple(State::kRecovering, true, true));
  EXPECT_EQ(verdict(recovering, 2s), std::tuple(State::kRecovering, true, false));
  EXPECT_EQ(verdict(serving, {}, true), std::tuple(State::kDraining, true, false));
  EXPECT_EQ(verdict(serving, {}, true, Error()), std::tuple(State::kFailed, false, false));
}

TEST(Health, OneReplicaThatServesIsEnoughButDegraded) {
  const Replicas replicas = {{.phase = Phase::kFailed}, {.phase = Phase::kServing}};
  const Health health = judge_health(replicas, Time() + 1h, false, {});
  EXPECT_TRUE(health.ready);
  EXPECT_TRUE(health.degraded);
  EXPECT_EQ(health.detail, "1 of 2 replicas are serving.");
}

TEST(Health, IsBadOnceTheEnginesOwnThreadFallsSilent) {
  StatusBoard board(Duration::zero());
  board.post({.state = State::kServing, .healthy = true, .ready = true}, {});
  const Health health = board.health();
  EXPECT_FALSE(health.healthy);
  EXPECT_FALSE(health.ready);
  EXPECT_THAT(health.detail, testing::HasSubstr("stuck"));
}

TEST(StatusBoard, KeepsOnlyTheLatestFaults) {
  StatusBoard board(1h);
  const StatusBoard::FaultId forgotten = board.add_fault({.rank = -1});
  StatusBoard::FaultId last = 0;
  for (int32_t rank = 0; rank < StatusBoard::kFaultsKept; ++rank) {
    last = board.add_fault({.rank = rank});
  }
  board.end_fault(forgotten, 1s);
  board.end_fault(last, 2s);
  const std::vector<FaultStatus> faults = board.status().faults;
  ASSERT_EQ(faults.size(), StatusBoard::kFaultsKept);
  EXPECT_EQ(faults.front().rank, 0);
  EXPECT_EQ(faults.front().pause, std::nullopt);
  EXPECT_EQ(faults.back().pause, 2s);
}

TEST(StatusBoard, TellsEvenALateListenerWhatStoppedStartUp) {
  StatusBoard board(1h);
  EXPECT_FALSE(must(board.wait_until_ready({})));
  board.announce_stopped(configuration_error("A shard is missing."));
  EXPECT_TRUE(fails_with(board.wait_until_ready(1h), "shard"));
  Result<void> heard;
  board.on_stopped([&](const Result<void>& outcome) { heard = outcome; });
  EXPECT_TRUE(fails_with(heard, "shard"));
}

TEST(AwakeClock, SkipsThePauseOfAMachine) {
  const Time start;
  AwakeClock clock(start);
  EXPECT_EQ(clock.at(start + kTick), start + kTick);
  EXPECT_EQ(clock.at(start + 1h), start + kTick + AwakeClock::kLongestGap);
  EXPECT_EQ(clock.at(start + 1h + kTick), start + 2 * kTick + AwakeClock::kLongestGap);
}

}  // namespace
}  // namespace relight::engine
