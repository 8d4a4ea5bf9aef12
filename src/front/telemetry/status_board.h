#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "front/core/replica.h"
#include "front/request/status.h"

namespace relight::engine {

// The design's table of health. `now` is on the clock that the replicas were given.
Health judge_health(std::span<const core::ReplicaStats> replicas, Time now, bool draining,
                    const std::optional<Error>& failure);

// Where the engine's thread posts its state, for any thread to read.
class StatusBoard {
 public:
  using FaultId = uint64_t;
  using OnStopped = std::function<void(const Result<void>&)>;

  static constexpr size_t kFaultsKept = 32;

  // If nothing is posted for `silence_limit`, the engine's own thread is stuck.
  explicit StatusBoard(Duration silence_limit);

  // The engine's end.

  void post(Health health, std::span<const core::ReplicaStats> replicas);
  void post_workers(std::vector<WorkerStatus> workers);
  FaultId add_fault(FaultStatus fault);
  void end_fault(FaultId id, Duration pause);
  void attach_report(FaultId id, std::string json, std::string file);
  void announce_ready();
  void announce_stopped(const Result<void>& outcome);

  // The readers' end, as Engine describes it.

  Health health() const;
  // Without the counts that Admission and Metrics keep.
  Status status() const;
  Result<bool> wait_until_ready(Duration timeout) const;
  void on_stopped(OnStopped stopped);

 private:
  FaultStatus* find_fault(FaultId id);

  const Duration silence_limit_;
  const Time started_;
  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  Time posted_at_;
  Status status_;
  bool was_ready_ = false;
  std::optional<Result<void>> outcome_;
  std::vector<OnStopped> on_stopped_;
};

}  // namespace relight::engine
