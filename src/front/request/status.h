#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/clock.h"
#include "common/base/result.h"

namespace relight::engine {

struct AdapterInfo {
  std::string name;
  std::string path;
};

enum class State : uint8_t { kStarting, kServing, kRecovering, kDraining, kFailed };

std::string_view name_of(State state);

struct Health {
  State state = State::kStarting;
  bool healthy = false;   // /health answers 200.
  bool ready = false;     // /ready answers 200.
  bool degraded = false;  // Steps are shrunk, features are off, or a replica is down.
  std::string detail;     // A sentence, if there is more to say than the state.
};

struct WorkerStatus {
  int32_t replica = 0;
  int32_t rank = 0;
  std::string host;
  int32_t pid = 0;
  std::string device;
  uint32_t epoch = 0;
  State state = State::kStarting;
};

struct FaultStatus {
  std::chrono::system_clock::time_point time;
  int32_t replica = 0;
  int32_t rank = 0;
  std::string cause;
  std::string detail;
  int32_t requests = 0;           // That waited it out.
  std::optional<Duration> pause;  // Unknown while it lasts.
  // The report's JSON, which holds no text or token. Null until it has been made.
  std::shared_ptr<const std::string> crash_report;
  std::string crash_report_file;  // Empty without --crash-report-dir.
};

// A snapshot for people. It holds nothing of any prompt.
struct Status {
  Health health;
  Duration uptime{};
  int64_t open_requests = 0;
  int64_t running = 0;  // Sequences.
  int64_t waiting = 0;
  double kv_usage = 0;  // From 0 to 1.

  // Totals since the start.
  uint64_t prompt_tokens = 0;
  uint64_t generated_tokens = 0;
  uint64_t first_tokens = 0;
  double seconds_to_first_tokens = 0;
  uint64_t token_gaps = 0;
  double seconds_between_tokens = 0;

  std::vector<WorkerStatus> workers;
  std::vector<FaultStatus> faults;  // The latest, oldest first.
  uint64_t faults_seen = 0;
};

}  // namespace relight::engine
