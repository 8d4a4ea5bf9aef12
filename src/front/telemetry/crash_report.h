#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/base/version.h"
#include "common/protocol/fault.h"
#include "common/protocol/setup.h"
#include "front/core/events.h"
#include "front/hosts/worker_group.h"

namespace relight::engine {

inline constexpr int32_t kCrashReportVersion = 2;
inline constexpr size_t kMaxCrashReports = 100;

// One fault, with what `relight replay` needs to run the same shapes again. It holds no text,
// token, seed or schema of any request.
struct CrashReport {
  std::string written_by{version()};
  std::chrono::sys_seconds time;
  int32_t replica = 0;
  protocol::Epoch epoch = 0;
  protocol::Fault fault;
  std::string response;

  ipc::DeviceKind device = ipc::DeviceKind::kCpu;
  protocol::WorkerConfig worker;  // Its injected faults are not written, since one names a token.
  std::vector<protocol::Adapter> adapters;
  int32_t vocabulary = 0;
  int32_t blocks = 0;  // 0 before the first workers have loaded.
  CacheShape cache;
  std::vector<core::StepShape> steps;

  bool operator==(const CrashReport&) const = default;
};

// Takes the present time, and all that `seen` says. The caller fills in the replica, the adapters,
// the vocabulary and the cache.
CrashReport make_crash_report(const core::event::FaultSeen& seen,
                              const ipc::ClusterConfig& cluster);

std::string crash_report_json(const CrashReport& report);

// Fails, naming the field, unless every shape is one that the report's own workers could be given.
// It reads every earlier version too.
Result<CrashReport> read_crash_report(const std::filesystem::path& file);

// Makes the folder if need be, and deletes the oldest reports in it past kMaxCrashReports. The
// files' names sort by age.
Result<std::filesystem::path> write_crash_report(const std::filesystem::path& folder,
                                                 std::string_view report_json);

// Adds "gave_up" to the report of the last fault before recovery was given up.
Result<void> note_giving_up(const std::filesystem::path& report_file, std::string_view reason);

}  // namespace relight::engine
