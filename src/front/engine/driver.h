#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/options/settings.h"
#include "front/budget/budget.h"
#include "front/deployment/adapters.h"
#include "front/deployment/deployment.h"
#include "front/deployment/served_model.h"
#include "front/fleet/fleet.h"
#include "front/hosts/worker_group.h"
#include "front/intake/admission.h"
#include "front/runs/mask_maker.h"
#include "front/runs/runs.h"
#include "front/telemetry/fault_journal.h"
#include "front/telemetry/metrics.h"
#include "front/telemetry/request_log.h"
#include "front/telemetry/stats_line.h"
#include "front/telemetry/status_board.h"
#include "front/telemetry/traces/tracer.h"
#include "front/threads/event_loop.h"

namespace relight::engine {

Error shutting_down();

// What the engine's thread shares with those that call the engine. Each part does its own locking.
struct Commons {
  Commons(options::Settings given, ServedModel served, Deployment planned);

  const options::Settings settings;
  const ServedModel model;
  const Deployment deployment;

  Adapters adapters;
  const std::shared_ptr<Budget> budget;
  Admission admission;
  Metrics metrics;
  StatusBoard board;
  const RequestLog request_log;
  EventLoop loop;
  std::atomic<int32_t> context;  // The longest sequence. It is final once the engine is ready.
  std::atomic<int64_t> host_kv_bytes = 0;
};

// The engine's thread. It owns the workers and every running request, so none of them needs a lock;
// other threads reach it by posting to the loop.
class Driver {
 public:
  Driver(Commons& commons, std::unique_ptr<ipc::Cluster> cluster);

  // Serves until it has drained, been stopped or failed, and every request has its answer.
  Result<void> run();

  void start(Job job);
  void load_adapter(AdapterRef adapter, std::function<void(Result<void>)> done);
  void drain();
  // Fails what is open with `error`.
  void stop(const Error& error);

 private:
  Duration turn();
  void save_caches();
  void watch_life_cycle();
  void become_ready();
  void publish();

  Commons& commons_;
  const std::unique_ptr<ipc::Cluster> cluster_;
  const std::unique_ptr<Tracer> tracer_;
  FaultJournal journal_;
  Fleet fleet_;
  MaskMaker masks_;
  const Workshop workshop_;
  Runs runs_;
  StatsLine stats_line_;

  AwakeClock clock_;
  Time now_;
  std::vector<core::ReplicaStats> stats_;
  Time details_due_;
  bool was_ready_ = false;
  std::optional<Time> drain_deadline_;
  std::optional<Error> stopped_;  // What any request is now told.
  std::optional<Error> failure_;
};

}  // namespace relight::engine
