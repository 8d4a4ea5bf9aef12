#pragma once

#include <cstddef>
#include <optional>

#include "base/clock.h"
#include "base/result.h"
#include "engine/crash_report.h"
#include "ipc/worker_group.h"
#include "protocol/fault.h"
#include "replay/script.h"

namespace relight::replay {

struct Recurrence {
  protocol::Fault fault;
  std::optional<size_t> plan;  // Of the script. None if the workers were still loading.
};

// Starts the cluster's first group and runs the plans one at a time, up to the first fault. An
// error means that the workers refused to start, which says nothing of the reported fault.
Result<std::optional<Recurrence>> rerun(ipc::Cluster& cluster, const engine::CrashReport& report,
                                        const Script& script, Duration hang_timeout);

}  // namespace relight::replay
