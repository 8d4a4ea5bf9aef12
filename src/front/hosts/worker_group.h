#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/ipc/lending/estate.h"
#include "common/ipc/programs.h"
#include "common/protocol/fault.h"
#include "common/protocol/setup.h"
#include "common/protocol/step.h"

namespace relight::ipc {

class Shelf;

struct ClusterConfig {
  std::filesystem::path program_folder;  // Holds relight-keeper and the workers.
  DeviceKind device = DeviceKind::kCpu;
  protocol::WorkerConfig worker;
  std::shared_ptr<Shelf> shelf;  // It has the model's files, and each adapter's.
  FolderManifest model_files;
  std::shared_ptr<Estate> estate = std::make_shared<Estate>();
  int32_t groups = 1;     // Data-parallel replicas.
  std::vector<int> cpus;  // For this host's workers to share; empty is all that may be used.
  Duration keeper_timeout{};

  // More than one host.
  int32_t hosts = 1;
  bool use_ray = false;
  std::string master_address;
  uint16_t master_port = 0;
  std::string secret;
};

namespace event {

// Every rank has its weights. The group waits for attach_kv.
struct Loaded {
  std::vector<protocol::RankReport> ranks;
};

// The group takes plans.
struct Ready {
  bool kv_survived = false;  // Every rank found the pool of its predecessor.
  // What all ranks have. It has labels only the first time.
  protocol::Inventory inventory;
};

// All ranks finished the step. Its rows have not been checked against the plan.
struct Stepped {
  protocol::StepResult result;
};

// The last stage, which begins with this rank, has gone on from the model to its draft network.
struct Drafting {
  protocol::StepId step = 0;
  int32_t rank = 0;
};

// Some rank completed work since the last such event.
struct Progressed {};

// At most one an epoch. The group is useless until it has been stopped and started.
struct Faulted {
  protocol::Fault fault;
};

// A worker met something that starting again will not cure, such as a damaged checkpoint or
// overwritten weights.
struct Refused {
  Error error;
};

// Every rank is reaped, so the group's memory may be used again, and any host that was lost is
// back.
struct Stopped {};

// The answer to load_adapter.
struct AdapterLoaded {
  protocol::AdapterId id = 0;
  std::optional<Error> error;
};

}  // namespace event

using GroupEvent =
    std::variant<event::Loaded, event::Ready, event::Stepped, event::Progressed, event::Faulted,
                 event::Refused, event::Stopped, event::AdapterLoaded, event::Drafting>;

struct RankProcess {
  std::string host;
  int32_t pid = 0;
};

// The ranks of one replica, which live and die as a unit. No call blocks. Nothing from an earlier
// epoch is ever reported.
class WorkerGroup {
 public:
  virtual ~WorkerGroup() = default;

  // Spawns the ranks, and keepers where there are none, and has them load the model and these
  // adapters. The group must be new or stopped.
  virtual void start(protocol::Epoch epoch, const std::vector<protocol::Adapter>& adapters) = 0;
  virtual void attach_kv(int32_t blocks) = 0;
  virtual void send(const protocol::StepPlan& plan) = 0;
  // Takes effect in order with the plans.
  virtual void load_adapter(const protocol::Adapter& adapter) = 0;
  // Frees all others. A group that is not ready ignores it, since it starts with only those in use.
  virtual void keep_adapters(const std::vector<protocol::AdapterId>& ids) = 0;

  // Kills every rank. With `discard_memory` the keepers forget the group's weights and KV too.
  virtual void stop(bool discard_memory) = 0;

  // Whom to name for a hang: the rank that the others are waiting for.
  virtual int32_t slowest_rank() const = 0;
  // That rank was stopped by a signal or its host is silent, so no request is to blame.
  virtual bool is_frozen() const = 0;
  virtual std::vector<RankProcess> processes() const = 0;

  virtual std::vector<GroupEvent> take_events() = 0;
};

// All keepers and workers. It is made, used and destroyed on one thread, since children die with
// the thread that spawned them; destroying it kills and reaps them.
class Cluster {
 public:
  static Result<std::unique_ptr<Cluster>> create(const ClusterConfig& config);

  virtual ~Cluster() = default;

  virtual WorkerGroup& group(int32_t index) = 0;

  // Readable when `service` has something to do.
  virtual int poll_fd() const = 0;

  // Does pending I/O, probes the keepers and checks their deadlines. Call it when poll_fd is
  // readable and at least every 100 ms, with a clock that stands still while the front is paused.
  virtual void service(Time now) = 0;
};

// The first GPU whose worker is installed and sees a card, or else the CPU.
DeviceKind find_best_device(const std::filesystem::path& program_folder);

}  // namespace relight::ipc
