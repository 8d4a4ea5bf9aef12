#include <gtest/gtest.h>

#include <algorithm>

#include "tests/front/core/sim/model.h"
#include "tests/front/core/sim/simulator.h"

namespace relight::core::sim {
namespace {

using namespace std::chrono_literals;
using Ids = std::vector<SequenceId>;

Scenario streams(int count, int32_t max_tokens) {
  Scenario scenario = plain_scenario();
  for (int i = 0; i < count; ++i) scenario.add(text(i, 10), max_tokens);
  return scenario;
}

Ids culprits(const Outcome& outcome) { return outcome.failed(ErrorKind::kRequestCrashesWorker); }

bool all_finished(const Outcome& outcome) {
  return std::ranges::all_of(outcome.clients,
                             [](const Client& c) { return c.state == Client::State::kFinished; });
}

TEST(Recovery, ACrashAtAnyStepCostsOneRestartAndOnlyThatStep) {
  Scenario scenario = streams(8, 12);
  const Outcome calm = simulate(scenario);
  ASSERT_GT(calm.plans.size(), 10);

  for (int step = 0; step < std::ssize(calm.plans); ++step) {
    SCOPED_TRACE(step);
    scenario.faults.accidents = {{step, Mishap::kCrash}};
    const Outcome crashed = simulate(scenario);
    EXPECT_TRUE(all_finished(crashed));
    EXPECT_EQ(crashed.faults.size(), 1);
    EXPECT_FALSE(crashed.was_degraded);
    uint64_t lost = 0;
    for (const protocol::Row& row : calm.plans[step].rows) lost += row.count;
    EXPECT_EQ(crashed.stats.recomputed_tokens, lost);
  }
}

TEST(Recovery, AFaultIsReportedWithTheShapesThatLedToIt) {
  Scenario scenario = streams(1, 40);
  scenario.faults.accidents = {{20, Mishap::kHang}};
  const event::FaultSeen seen = simulate(scenario).faults.at(0);
  EXPECT_EQ(seen.fault.cause, protocol::FaultCause::kHang);
  EXPECT_EQ(seen.in_flight, Ids{0});
  ASSERT_EQ(seen.recent_steps.size(), 9);
  EXPECT_TRUE(seen.recent_steps.front().acknowledged);
  EXPECT_EQ(seen.recent_steps.front().rows.at(0).blocks.size(), 6);
  EXPECT_FALSE(seen.recent_steps.back().acknowledged);
  EXPECT_EQ(seen.recent_steps.back().rows,
            (std::vector<RowShape>{{.first = 29,
                                    .count = 1,
                                    .prompt_length = 10,
                                    .blocks = {0, 1, 2, 3, 4, 5, 6, 7},
                                    .produces_output = true}}));
}

TEST(Recovery, LongStepsLongLoadsAndIdleSpellsAreNoFaults) {
  Scenario scenario = streams(1, 3);
  scenario.step_time = scenario.load_time = 2 * scenario.config.recovery_timeout;
  scenario.add(text(9, 4), 2).arrives = 5min;
  scenario.faults.accidents = {{1, Mishap::kLoseKeeper}};
  const Outcome outcome = simulate(scenario);
  EXPECT_TRUE(all_finished(outcome));
  EXPECT_EQ(outcome.faults.size(), 1);
}

TEST(Recovery, ANewPoisonPromptAmongManyStreamsCostsFourRestarts) {
  Scenario scenario = streams(15, 100);
  scenario.add({1, kPoisonToken, 2}, 5).arrives = 300ms;
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(culprits(outcome), Ids{15});
  EXPECT_EQ(outcome.faults.size(), 4);
  EXPECT_FALSE(outcome.was_degraded);
}

TEST(Recovery, ACulpritsRetriesAreRefusedWithoutACrashForAWhile) {
  Scenario scenario = plain_scenario();
  scenario.add({kPoisonToken}, 5);
  scenario.add({kPoisonToken}, 5).arrives = 5min;
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(culprits(outcome), (Ids{0, 1}));
  EXPECT_EQ(outcome.faults.size(), 3);
}

TEST(Recovery, ManyChoicesOfOnePoisonPromptAreConvictedTogether) {
  Scenario scenario = plain_scenario();
  for (int choice = 0; choice < 16; ++choice) scenario.add({1, kPoisonToken}, 5);
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(culprits(outcome).size(), 16);
  EXPECT_EQ(outcome.faults.size(), 4);
}

TEST(Recovery, ACulpritWhoseClientKeepsTimingOutIsStillConvicted) {
  for (const auto patience : {300ms, 1500ms}) {
    for (int others : {0, 6}) {
      Scenario scenario = streams(others, 600);
      scenario.faults.on_poison = Mishap::kHang;
      for (int attempt = 0; attempt < 4; ++attempt) {
        Request& request = scenario.add({kPoisonToken}, 5);
        request.arrives = attempt * 3s;
        request.cancelled = patience;
      }
      const Outcome outcome = simulate(scenario);
      EXPECT_EQ(outcome.stats.culprits, 1);
      EXPECT_LE(outcome.faults.size(), 4);
    }
  }
}

TEST(Recovery, AFloodOfRequestsThatHangWorkersDoesNotEndTheServer) {
  Scenario scenario = plain_scenario();
  scenario.faults.on_poison = Mishap::kHang;
  for (Token i = 0; i < 16; ++i) scenario.add({i, kPoisonToken}, 5);
  EXPECT_EQ(culprits(simulate(scenario)).size(), 16);
}

TEST(Recovery, StrikesSurviveATokenCommittedBetweenCrashes) {
  Scenario scenario = streams(3, 20);
  scenario.add(text(7, 40), 200);
  scenario.faults.crash_decoding_past = 50;
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(culprits(outcome), Ids{3});
  EXPECT_LT(outcome.faults.size(), 8);
}

TEST(Recovery, UnrelatedFaultsDoNotAddUpAgainstALongRequest) {
  Scenario scenario = streams(1, 200);
  for (int step = 10; step < 200; step += 12) {
    scenario.faults.accidents.push_back({step, Mishap::kHang});
  }
  const Outcome outcome = simulate(scenario);
  EXPECT_TRUE(all_finished(outcome));
  EXPECT_FALSE(outcome.was_degraded);
}

TEST(Recovery, AWorkerFrozenAgainAndAgainIsNoEvidenceAgainstItsOnlyRequest) {
  Scenario scenario = streams(1, 20);
  for (int step = 2; step < 14; step += 2) {
    scenario.faults.accidents.push_back({step, Mishap::kFreeze});
  }
  const Outcome outcome = simulate(scenario);
  EXPECT_TRUE(all_finished(outcome));
  EXPECT_FALSE(outcome.was_degraded);
  ASSERT_EQ(outcome.faults.size(), 6);
  EXPECT_EQ(outcome.faults.back().fault.cause, protocol::FaultCause::kHang);
  EXPECT_EQ(outcome.faults.back().response, "restarting");
}

TEST(Recovery, RunningOutOfMemoryShrinksTheStepAtOnceAndItGrowsBack) {
  Scenario scenario = streams(6, 600);
  scenario.faults.accidents = {{0, Mishap::kOutOfMemory}};
  const Outcome outcome = simulate(scenario);
  EXPECT_EQ(outcome.faults.at(0).response, "limiting steps to 30 tokens");
  EXPECT_TRUE(all_finished(outcome));
  EXPECT_FALSE(outcome.stats.degraded);
}

TEST(Recovery, RelapsesGrowRarer) {
  Scenario scenario = streams(8, 900);
  scenario.workers.blocks = 2048;
  scenario.step_time = 25ms;
  scenario.faults.fail_above_tokens = 3;
  const Outcome outcome = simulate(scenario);
  EXPECT_TRUE(all_finished(outcome));
  const auto last = outcome.fault_times.rbegin();
  ASSERT_GT(outcome.fault_times.size(), 3);
  EXPECT_GT(last[0] - last[1], (last[1] - last[2]) * 3 / 2);
}

TEST(Recovery, AFaultInGraphsTurnsThemOffAndFailsNobody) {
  Scenario scenario = streams(4, 300);
  scenario.faults.crash_with_graphs = true;
  const Outcome outcome = simulate(scenario);
  EXPECT_TRUE(all_finished(outcome));
  EXPECT_TRUE(outcome.stats.features_off);
}

TEST(Recovery, AnInputThatCannotBeSplitAndIsTooLargeForTheDeviceFailsAlone) {
  Scenario scenario = streams(1, 50);
  scenario.add(text(5, 40), 1).spec.indivisible = true;
  scenario.faults.fail_above_tokens = 20;
  EXPECT_EQ(culprits(simulate(scenario)), Ids{1});
}

TEST(Recovery, InputsThatCannotBeSplitAreBisectedThoughTheirStepsOverlap) {
  Scenario scenario = plain_scenario();
  scenario.workers.overlaps_steps = true;
  scenario.faults.on_poison = Mishap::kOutOfMemory;
  for (uint64_t seed : {1, 2}) scenario.add(text(seed, 40), 1).spec.indivisible = true;
  scenario.requests[0].spec.tokens[0] = kPoisonToken;
  EXPECT_EQ(culprits(simulate(scenario)), Ids{0});
}

TEST(Recovery, WorkersThatNeverLoadEndInErrors) {
  for (Mishap mishap : {Mishap::kCrash, Mishap::kHang, Mishap::kLoseKeeper}) {
    Scenario scenario = streams(2, 5);
    for (int start = 0; start < 100; ++start) {
      scenario.faults.while_loading.push_back({start, mishap});
    }
    const Outcome outcome = simulate(scenario);
    EXPECT_EQ(outcome.failed(ErrorKind::kUnavailable), (Ids{0, 1}));
    EXPECT_LT(outcome.gave_up_at, Time(3 * scenario.config.recovery_timeout));
  }
}

// Drives a replica by hand, to the point where it serves.
Replica idle_replica(Time now) {
  const Scenario scenario = plain_scenario();
  Replica replica(scenario.config);
  replica.advance(now);
  replica.on_ready(now, scenario.workers);
  return replica;
}

TEST(Recovery, IdleWorkersAreProbedAndAFrozenOneIsFound) {
  Replica replica = idle_replica(Time());
  EXPECT_TRUE(replica.advance(Time(900ms)).empty());
  EXPECT_TRUE(std::get<event::SendPlan>(replica.advance(Time(1s)).at(0)).plan.rows.empty());
  EXPECT_TRUE(replica.advance(Time(1900ms)).empty());
  EXPECT_EQ(std::get<event::FaultSeen>(replica.advance(Time(2100ms)).at(0)).fault.cause,
            protocol::FaultCause::kHang);
  EXPECT_EQ(replica.stats().phase, Phase::kRecovering);
}

TEST(Recovery, AReplicaWithNoDeadlineTriesOnceAMinuteInTheEnd) {
  Replica replica = idle_replica(Time());
  std::vector<Time> starts;
  for (Time now; now < Time(1h); now += 100ms) {
    replica.on_fault(now, {.cause = protocol::FaultCause::kCrash});
    replica.on_stopped(now);
    replica.extend_recovery(now);
    for (const Event& event : replica.advance(now)) {
      if (std::holds_alternative<event::StartWorkers>(event)) starts.push_back(now);
    }
  }
  EXPECT_EQ(starts.back() - starts.rbegin()[1], 1min + 100ms);
  EXPECT_EQ(replica.stats().phase, Phase::kRecovering);
}

TEST(Recovery, AResultWithNoPlanIsAFault) {
  Replica replica = idle_replica(Time());
  replica.on_result(Time(), {.epoch = 1, .id = 1});
  EXPECT_EQ(std::get<event::FaultSeen>(replica.take_events().at(0)).fault.cause,
            protocol::FaultCause::kBadMessage);
}

TEST(Recovery, SuspectsAreNotEvacuated) {
  for (const auto cause : {protocol::FaultCause::kCrash, protocol::FaultCause::kKilled}) {
    const Scenario scenario = streams(2, 5);
    Replica replica = idle_replica(Time());
    replica.add(scenario.requests[0].spec);
    replica.advance(Time());
    replica.add(scenario.requests[1].spec);
    replica.on_fault(Time(), {.cause = cause});
    const std::vector<SequenceSpec> moved = replica.evacuate();
    EXPECT_EQ(moved.size(), cause == protocol::FaultCause::kCrash ? 1 : 2);
    EXPECT_EQ(moved.back().id, 1);
  }
}

}  // namespace
}  // namespace relight::core::sim
