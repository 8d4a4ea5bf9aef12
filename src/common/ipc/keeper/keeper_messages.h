#pragma once

// What a keeper exchanges with the front, and with its workers.

#include <atomic>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "common/base/progress.h"
#include "common/base/result.h"
#include "common/ipc/lending/shelf_messages.h"
#include "common/ipc/programs.h"
#include "common/protocol/fault.h"
#include "common/protocol/setup.h"

namespace relight::ipc {

// A rank's place among all the workers of its host. Its memory outlasts the workers that fill it.
using Seat = int32_t;

// How a worker on another host reaches the front. A ticket is good for one rank and one epoch.
struct Invitation {
  std::string address;
  uint16_t port = 0;
  std::string ticket;
};

// From the front. Without a ticket, the worker's socket to the front comes with it.
struct StartWorker {
  Seat seat = 0;
  int32_t seats = 1;
  DeviceKind device = DeviceKind::kCpu;
  int32_t group = 0;
  protocol::Epoch epoch = 0;
  std::string ticket;
};
struct StartStandby {
  Seat seat = 0;
};
struct StopWorker {
  Seat seat = 0;
  bool discard_memory = false;
};
struct Probe {};
struct Dismiss {};
// From the front or the launcher on the keeper's own host, first of all. With it comes the door of
// its shelf and, to a new keeper, the socket on which to await the next front if this one goes.
struct Introduction {};
struct NextFront {};  // The empty message that brings that front's link.

// A Retain is for the host's shelf.
using ToKeeper =
    std::variant<StartWorker, StartStandby, StopWorker, Probe, Dismiss, Retain, Introduction>;

// To the front. A keeper answers in order and a seat is started only once it has been reaped, so
// these need no epoch.
struct WorkerStarted {
  int32_t pid = 0;
};
struct WorkerNotStarted {
  Error error;
};
struct WorkerDied {
  protocol::FaultCause cause = protocol::FaultCause::kCrash;
  std::string detail;
};
struct WorkerReaped {};  // The answer to StopWorker.
struct LifeSigns {
  uint64_t work = 0;
  uint64_t collectives = 0;
  float loaded_share = 0;
  bool device_is_open = false;
  bool waits_for_peer = false;
  bool frozen = false;  // By a signal or a debugger.
};

struct SeatNews {
  Seat seat = 0;
  std::variant<WorkerStarted, WorkerNotStarted, WorkerDied, WorkerReaped, LifeSigns> news;
};
struct ProbeAnswer {};  // It follows the LifeSigns of every worker.

using FromKeeper = std::variant<SeatNews, ProbeAnswer>;

// The page that a worker writes and its keeper reads.
struct WorkerPage {
  Progress progress;
  std::atomic<float> loaded_share;
  std::atomic<bool> device_is_open;
  std::atomic<bool> waits_for_peer;
  // Last words, which say what an exit status cannot.
  std::atomic<bool> signalled_from_outside;
  std::atomic<bool> out_of_memory;
};

// To a worker, first of all, with its WorkerPage.
struct Welcome {
  Seat seat = 0;
  int32_t seats = 1;
  std::vector<int> cpus;
  bool shares_cpus = false;
};
// What a standby waits for. With it come the memory that the group's workers on this host share,
// the shelf's door, and then the socket to the front, unless the invitation has a ticket.
struct Assignment {
  Invitation invitation;
  std::string model_folder;  // This host's copy, if it is not where the front has its own.
};
struct VaultAnswer {};  // With the descriptor, if one was asked for and found.

using KeeperToWorker = std::variant<Welcome, Assignment, VaultAnswer>;

// From a worker. With a descriptor it means "keep this", and without one "find it".
struct VaultRequest {
  std::string name;
  bool discards = false;  // It means Vault::discard instead.
  std::vector<std::string> spared;
};

}  // namespace relight::ipc
