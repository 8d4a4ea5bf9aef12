#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "common/base/numeric.h"
#include "front/core/replica.h"

namespace relight::core::sim {

// The same numbers on every platform, so that a failing seed can be run anywhere.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(mix_bits(seed)) {}

  int32_t between(int32_t least, int32_t most) {
    return least + static_cast<int32_t>(mix_bits(++state_) % (most - least + 1));
  }
  bool percent(int32_t chance) { return between(0, 99) < chance; }

 private:
  uint64_t state_;
};

struct Request {
  SequenceSpec spec;
  Duration arrives{};
  std::optional<Duration> cancelled;  // These count from its arrival.
  std::optional<Duration> pauses;
  Duration pause{};
  Duration mask_delay{};
};

enum class Mishap : uint8_t {
  kCrash,
  kHang,
  kGarbage,
  kKill,
  kFreeze,
  kDamageKvAndKill,
  kOutOfMemory,
  kLoseKeeper,
  kEccError,
  kDamageStateAndKill,  // Only the states that the oldest step starts from.
};

// Strikes the step with this index, counting every step with rows that workers begin.
struct Accident {
  int32_t step = 0;
  Mishap mishap = Mishap::kCrash;
};

struct Faults {
  std::vector<Accident> accidents;
  std::vector<Accident> while_loading;  // Here `step` counts the times that workers start.

  // What happens whenever its condition is met.
  Mishap on_poison = Mishap::kCrash;
  std::optional<int32_t> crash_decoding_past;  // After one token in each epoch.
  std::optional<int32_t> fail_above_tokens;
  Mishap above_tokens = Mishap::kCrash;
  bool crash_with_graphs = false;
  std::optional<Mishap> in_draft;
  std::optional<int32_t> device_dies_at_step;

  std::vector<Accident> in_copies;  // Here `step` counts the plans that end with copies under way.
  int32_t disk_speed = 70;          // The chance, in percent, that it does one more copy.
  int32_t disk_damage = 0;          // That a block is found damaged.
  int32_t disk_is_full_at = std::numeric_limits<int32_t>::max();

  // A new front gets the open requests, and the keeper's memory.
  std::vector<Duration> front_deaths;
  // The cache is saved, and then only the disk survives.
  std::optional<Duration> restart;
};

// What workers with a draft network report of their passes.
struct PassClock {
  int32_t free_tokens = 12;  // Up to here a pass is bound by reading the weights.
  float draft_share = 0.05F;

  float model_seconds(int32_t tokens) const {
    return 0.01F * std::max(1.0F, 1.0F * tokens / free_tokens);
  }
};

struct Scenario {
  uint64_t seed = 0;
  ReplicaConfig config;
  WorkersReady workers;
  Duration step_time = std::chrono::milliseconds(10);
  Duration load_time = std::chrono::milliseconds(50);
  PassClock clock;
  std::vector<Request> requests;  // The id of each is its index.
  Faults faults;
  bool evacuates = false;  // At each fault, what may leave does, and is added again.
  bool traces = false;     // Each plan, fault and failure is printed.

  Request& add(std::vector<Token> prompt, int32_t max_tokens);
};

// A roomy server with no features on and no requests.
Scenario plain_scenario();

// Gives the server a draft network, and its cache the group for it.
void add_draft(Scenario& scenario, DraftMethod method, int32_t guesses);

// Ordinary tokens. Those from one seed share their start.
std::vector<Token> text(uint64_t seed, int32_t length);

// Any mix of settings, often too tight, and of requests, but with no faults.
Scenario random_scenario(uint64_t seed);
void add_host_memory(Scenario& scenario, int32_t blocks);
void add_disk(Scenario& scenario, int32_t blocks);
// Of any size and use, with a disk that may be slow, full or damaged, and with requests that
// return.
void add_random_tiers(Scenario& scenario);
void add_accidents(Scenario& scenario, const std::vector<Mishap>& kinds, int32_t count);
void add_poison(Scenario& scenario);

}  // namespace relight::core::sim
