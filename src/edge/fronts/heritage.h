#pragma once

// What outlives fronts, and the reloads between them.

#include <array>
#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "common/base/clock.h"
#include "common/base/memory/vault.h"
#include "common/calls/messages.h"
#include "common/ipc/poller.h"
#include "common/protocol/fault.h"
#include "edge/fronts/front_process.h"
#include "edge/fronts/metrics_ledger.h"

namespace relight::edge {

class Lineage;

// Of the whole server.
struct Grounds {
  explicit Grounds(ipc::Poller given) : poller(std::move(given)) {}

  ipc::Poller poller;
  Graveyard graveyard{poller};
  LocalVault vault;
  calls::CallId last_call = 0;
  Time now;  // It stands still while the edge is paused.
};

struct FrontFault {
  std::chrono::system_clock::time_point time;
  protocol::Fault fault;
  int32_t requests = 0;           // That waited it out.
  std::optional<Duration> pause;  // Until a front was ready again.
};

// Of one model.
struct Heritage {
  static constexpr size_t kFaultsKept = 32;

  LocalVault vault;
  std::map<std::string, std::string> notes;
  std::set<Lineage*> lineages;  // With one that a reload is starting.
  MetricsLedger metrics;
  uint32_t fronts_started = 0;

  std::deque<FrontFault> faults;  // The latest, oldest first.
  std::array<uint64_t, protocol::kFaultCauseNames.size()> restarts{};
  std::map<uint64_t, Time> culprits;  // Digests of calls, and until when they are refused.
  uint64_t culprits_found = 0;
  uint64_t culprits_refused = 0;
};

}  // namespace relight::edge
