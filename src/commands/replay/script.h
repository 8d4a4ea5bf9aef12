#pragma once

#include <cstddef>
#include <vector>

#include "common/base/result.h"
#include "common/protocol/step.h"
#include "front/telemetry/crash_report.h"

namespace relight::replay {

inline constexpr protocol::Epoch kEpoch = 1;

// A report's steps as plans for new workers, on synthetic tokens.
struct Script {
  // The first `fills` store the KV that the reported steps read. One for each of those follows.
  std::vector<protocol::StepPlan> plans;
  size_t fills = 0;
};

// The report as it would be with the cache that new workers have. Those of version 1 kept every
// layer in one block.
Result<engine::CrashReport> fit_to_cache(engine::CrashReport report, const CacheShape& shape);

Script write_script(const engine::CrashReport& report);

}  // namespace relight::replay
