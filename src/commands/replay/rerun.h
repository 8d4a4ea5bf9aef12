#pragma once

#include <cstddef>
#include <optional>

#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/protocol/fault.h"
#include "front/hosts/worker_group.h"
#include "front/telemetry/crash_report.h"

namespace relight::replay {

struct Recurrence {
  protocol::Fault fault;
  bool has_loaded = false;
  std::optional<size_t> step;  // Of the report. None while their context was being filled.
};

// Starts the cluster's first group and runs the report's script, up to the first fault. An
// error means that the workers refused to start, which says nothing of the reported fault.
Result<std::optional<Recurrence>> rerun(ipc::Cluster& cluster, const engine::CrashReport& report,
                                        Duration hang_timeout);

}  // namespace relight::replay
