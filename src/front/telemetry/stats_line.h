#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/base/clock.h"
#include "common/options/settings.h"
#include "front/core/replica.h"
#include "front/hosts/worker_group.h"
#include "front/telemetry/metrics.h"

namespace relight::engine {

// vLLM's periodic line of throughput and load, which people grep for, and the averages behind it.
class StatsLine {
 public:
  StatsLine(const options::LogSettings& settings, ipc::DeviceKind device, Metrics& metrics);

  // Writes one line a replica, if it is time.
  void tick(Time now, std::span<const core::ReplicaStats> replicas);

 private:
  struct Reading {
    Metrics::TokenTotals tokens;
    core::ReplicaStats stats;
    double hit_rate = 0;
    bool busy = false;
  };

  Reading report(int32_t replica, const core::ReplicaStats& stats, double seconds);

  const options::LogSettings& settings_;
  const ipc::DeviceKind device_;
  Metrics& metrics_;
  Time last_time_;
  std::vector<Reading> last_;
};

}  // namespace relight::engine
