#pragma once

#include <vector>

#include "front/core/replica.h"
#include "tests/front/core/sim/clients.h"
#include "tests/front/core/sim/scenario.h"

namespace relight::core::sim {

struct Outcome {
  std::vector<Client> clients;
  std::vector<protocol::StepPlan> plans;  // Those with rows.
  std::vector<event::FaultSeen> faults;
  std::vector<Time> fault_times;
  int32_t mishaps = 0;
  int64_t fenced_copies = 0;  // Those that their own step's rows had to wait for.
  bool was_degraded = false;
  std::optional<Time> gave_up_at;
  ReplicaStats stats;  // At the end.

  // The requests that failed in this way.
  std::vector<SequenceId> failed(ErrorKind kind) const;
};

// Runs a replica against fake workers and clients until every request has ended. It throws as soon
// as a token is lost, repeated or changed, a plan breaks the protocol, a block or sequence leaks, a
// request is failed without its due evidence, a light party waits behind a heavy one, a sequence
// holds more bytes than it is charged, or progress stops.
Outcome simulate(const Scenario& scenario);

}  // namespace relight::core::sim
