// Thousands of seeded schedules. RELIGHT_SCHEDULES sets how many of each kind, and
// RELIGHT_TRACE_SEED prints what happens in one.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <string>
#include <utility>

#include "tests/front/core/sim/fake_gallery.h"
#include "tests/front/core/sim/model.h"
#include "tests/front/core/sim/require.h"
#include "tests/front/core/sim/simulator.h"

namespace relight::core::sim {
namespace {

using enum Mishap;

const std::vector<Mishap> kFromOutside = {
    kKill, kFreeze, kDamageKvAndKill, kDamageStateAndKill, kLoseKeeper, kEccError};
const std::vector<Mishap> kFromInside = {kCrash, kHang, kGarbage, kOutOfMemory};

// Shows that the schedules reached what they are meant to test.
struct Coverage {
  uint64_t faults = 0;
  uint64_t preemptions = 0;
  uint64_t prefix_hits = 0;
  uint64_t hits_on_states = 0;
  uint64_t hits_on_windows = 0;
  uint64_t damaged_blocks = 0;
  uint64_t accepted_drafts = 0;
  uint64_t accepted_from_networks = 0;
  uint64_t drafts_turned_off = 0;
  uint64_t culprits = 0;
  uint64_t degraded = 0;
  uint64_t restored_tokens = 0;
  uint64_t read_bytes = 0;
  uint64_t tower_runs = 0;

  void add(const CacheShape& cache, const Outcome& outcome) {
    if (cache.state_blocks > 0) hits_on_states += outcome.stats.prefix_hits;
    if (cache.state_blocks == 0 && !cache.only_grows())
      hits_on_windows += outcome.stats.prefix_hits;
    faults += outcome.faults.size();
    preemptions += outcome.stats.preemptions;
    prefix_hits += outcome.stats.prefix_hits;
    damaged_blocks += outcome.stats.damaged_blocks;
    accepted_drafts += outcome.stats.accepted_draft_tokens;
    if (std::ranges::any_of(cache.groups, &CacheGroup::is_draft))
      accepted_from_networks += outcome.stats.accepted_draft_tokens;
    drafts_turned_off += outcome.stats.drafts_off;
    culprits += outcome.stats.culprits;
    degraded += outcome.was_degraded;
    restored_tokens += outcome.stats.tiers.restored_tokens;
    read_bytes += outcome.stats.tiers.read_bytes;
    tower_runs += outcome.stats.tower_runs;
  }
};

std::optional<uint64_t> setting(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::optional(std::stoull(text)) : std::nullopt;
}

Coverage explore(const std::function<void(Scenario&)>& add_faults,
                 const std::function<void(const Scenario&, const Outcome&)>& check) {
  const uint64_t schedules = setting("RELIGHT_SCHEDULES").value_or(1500);
  const std::optional<uint64_t> traced = setting("RELIGHT_TRACE_SEED");
  Coverage coverage;
  for (uint64_t seed = 0; seed < schedules; ++seed) {
    Scenario scenario = random_scenario(seed);
    scenario.traces = seed == traced;
    add_faults(scenario);
    try {
      const Outcome outcome = simulate(scenario);
      require(outcome.failed(ErrorKind::kInvalidRequest).empty(), "a good request was refused");
      require(std::ssize(outcome.faults) == outcome.mishaps, "a fault went unnoticed");
      check(scenario, outcome);
      coverage.add(scenario.workers.cache, outcome);
    } catch (const std::exception& broken) {
      ADD_FAILURE() << "seed " << seed << ": " << broken.what();
      break;
    }
  }
  return coverage;
}

void recovers(const Scenario&, const Outcome& outcome) {
  require(!outcome.gave_up_at, "recovery gave up");
}

void convicts_only_poison(const Scenario& scenario, const Outcome& outcome) {
  recovers(scenario, outcome);
  for (SequenceId id : outcome.failed(ErrorKind::kRequestCrashesWorker)) {
    require(std::ranges::count(scenario.requests[id].spec.tokens, kPoisonToken) > 0,
            "an innocent request was convicted");
  }
}

// An input that cannot be split is at fault by itself if it is above the limit.
void add_load_fault(Scenario& scenario) {
  Random random(scenario.seed + 2);
  int32_t limit = random.between(1, 12);
  for (const Request& request : scenario.requests) {
    if (request.spec.indivisible) limit = std::max(limit, request.spec.prompt_length);
  }
  scenario.faults.fail_above_tokens = limit;
  scenario.faults.above_tokens = kFromInside[random.between(0, 3)];
}

TEST(Schedules, NoMixOfSettingsAndRequestsChangesAToken) {
  const Coverage coverage = explore([](Scenario&) {}, convicts_only_poison);
  EXPECT_EQ(coverage.faults, 0);
  EXPECT_GT(coverage.preemptions, 100);
  EXPECT_GT(coverage.prefix_hits, 100);
  EXPECT_GT(coverage.hits_on_states, 100);
  EXPECT_GT(coverage.hits_on_windows, 100);
  EXPECT_GT(coverage.accepted_drafts - coverage.accepted_from_networks, 100);
  EXPECT_GT(coverage.accepted_from_networks, 1000);
}

TEST(Schedules, FaultsFromOutsideBlameNobodyAndShedNoLoad) {
  const Coverage coverage =
      explore([](Scenario& s) { add_accidents(s, kFromOutside, 8); }, convicts_only_poison);
  EXPECT_GT(coverage.faults, 1000);
  EXPECT_GT(coverage.damaged_blocks, 100);
  EXPECT_EQ(coverage.degraded, 0);
  EXPECT_EQ(coverage.drafts_turned_off, 0);
}

TEST(Schedules, TwoStrayCrashesOrHangsFailNobody) {
  const auto add_faults = [](Scenario& scenario) {
    add_accidents(scenario, kFromInside, 2);
    add_accidents(scenario, kFromOutside, 3);
  };
  EXPECT_GT(explore(add_faults, convicts_only_poison).faults, 1000);
}

TEST(Schedules, PoisonFailsAlone) {
  const auto add_faults = [](Scenario& scenario) {
    add_poison(scenario);
    add_accidents(scenario, kFromOutside, 2);
  };
  const Coverage coverage = explore(add_faults, convicts_only_poison);
  EXPECT_GT(coverage.culprits, 1000);
  EXPECT_EQ(coverage.drafts_turned_off, 0);
}

TEST(Schedules, ADraftThatFailsIsTurnedOffAndNobodyElseSuffers) {
  const auto add_faults = [](Scenario& scenario) {
    scenario.faults.in_draft = std::array{kCrash, kHang, kOutOfMemory}[scenario.seed % 3];
    add_accidents(scenario, kFromOutside, 2);
  };
  const Coverage coverage = explore(add_faults, convicts_only_poison);
  EXPECT_GT(coverage.drafts_turned_off, 300);
  EXPECT_EQ(coverage.degraded, 0);
}

TEST(Schedules, FaultsThatNeedLoadFailNobody) {
  EXPECT_GT(explore(add_load_fault, convicts_only_poison).degraded, 100);
}

TEST(Schedules, PoisonIsFoundUnderAFaultThatNeedsLoad) {
  const auto add_faults = [](Scenario& scenario) {
    add_poison(scenario);
    add_load_fault(scenario);
  };
  EXPECT_GT(explore(add_faults, convicts_only_poison).culprits, 1000);
}

// A request that is unlucky often enough cannot be told from poison, but no token may suffer.
TEST(Schedules, AStormOfEverythingCorruptsNothing) {
  const auto add_faults = [](Scenario& scenario) {
    add_poison(scenario);
    add_accidents(scenario, kFromInside, 6);
    add_accidents(scenario, kFromOutside, 6);
    scenario.config.recovery_timeout = std::chrono::seconds(60);
  };
  EXPECT_GT(explore(add_faults, recovers).faults, 1000);
}

TEST(Schedules, DeathsInTheMiddleOfCopiesChangeNoToken) {
  const auto add_faults = [](Scenario& scenario) {
    add_random_tiers(scenario);
    add_accidents(scenario, kFromOutside, 5);
    scenario.faults.in_copies = std::exchange(scenario.faults.accidents, {});
    add_accidents(scenario, kFromInside, 2);
    if (scenario.seed % 4 == 0) add_poison(scenario);
  };
  const auto check = [](const Scenario& scenario, const Outcome& outcome) {
    (scenario.seed % 4 == 0 ? recovers : convicts_only_poison)(scenario, outcome);
  };
  const Coverage coverage = explore(add_faults, check);
  EXPECT_GT(coverage.faults, 1000);
  EXPECT_GT(coverage.restored_tokens, 1000);
  EXPECT_GT(coverage.read_bytes, 100'000);
}

TEST(Schedules, ANewFrontTrustsOnlyWhatIsReallyCached) {
  const auto add_faults = [](Scenario& scenario) {
    Random random(scenario.seed + 13);
    if (random.percent(70)) add_random_tiers(scenario);
    add_accidents(scenario, {kKill, kDamageKvAndKill, kLoseKeeper}, 2);
    for (Duration at{}; scenario.faults.front_deaths.size() < 4;) {
      scenario.faults.front_deaths.push_back(at +=
                                             std::chrono::milliseconds(random.between(1, 400)));
    }
    scenario.faults.restart = std::chrono::milliseconds(random.between(300, 1500));
  };
  const Coverage coverage = explore(add_faults, convicts_only_poison);
  EXPECT_GT(coverage.prefix_hits, 1000);
  EXPECT_GT(coverage.restored_tokens, 1000);
}

TEST(Schedules, PicturesChangeNoTokenWhateverTheStepsFaultsAndGallery) {
  const auto add_faults = [](Scenario& scenario) {
    add_pictures(scenario);
    if (scenario.seed % 3 == 0) add_random_tiers(scenario);
    if (scenario.seed % 4 == 0) add_poison(scenario);
    if (scenario.seed % 2 == 0) return;
    add_accidents(scenario, kFromOutside, 4);
    add_accidents(scenario, kFromInside, 2);
  };
  const Coverage coverage = explore(add_faults, convicts_only_poison);
  EXPECT_GT(coverage.tower_runs, 1000);
  EXPECT_GT(coverage.culprits, 100);
  EXPECT_GT(coverage.prefix_hits, 100);
  EXPECT_GT(coverage.preemptions, 100);
}

TEST(Schedules, ADeadDeviceBlamesNoRequestAndEndsInTime) {
  const auto add_faults = [](Scenario& scenario) {
    scenario.faults.device_dies_at_step = Random(scenario.seed).between(0, 20);
  };
  const auto gives_up = [](const Scenario& scenario, const Outcome& outcome) {
    require(outcome.stats.culprits == 0, "a request was blamed for the device");
    if (outcome.faults.empty()) return;
    require(outcome.gave_up_at.has_value(), "it lingered");
    const Duration late =
        *outcome.gave_up_at - outcome.fault_times[0] - scenario.config.recovery_timeout;
    require(late >= Duration::zero() && late < std::chrono::milliseconds(200), "it ended untimely");
    require(outcome.faults.size() < 20, "it did not back off");
  };
  EXPECT_GT(explore(add_faults, gives_up).faults, 1000);
}

}  // namespace
}  // namespace relight::core::sim
