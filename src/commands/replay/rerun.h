#pragma once

#include <cstddef>
#include <optional>

#include "commands/replay/script.h"
#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/protocol/fault.h"
#include "front/hosts/worker_group.h"
#include "front/telemetry/crash_report.h"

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
