#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "front/core/events.h"
#include "front/deployment/adapters.h"
#include "front/deployment/deployment.h"
#include "front/telemetry/metrics.h"
#include "front/telemetry/status_board.h"
#include "front/threads/task_pool.h"

namespace relight::engine {

// Makes each fault known: a line in the log, the metrics, the status page and a crash report. The
// line waits for the fault's end, so that it can say how long the pause was.
class FaultJournal {
 public:
  // By request id.
  struct Touched {
    std::set<std::string> waiting;    // All that the replica held.
    std::set<std::string> in_flight;  // Those of them in the steps that were lost.
  };

  // An empty `report_folder` writes no crash reports.
  FaultJournal(std::string report_folder, const Deployment& deployment, const Adapters& adapters,
               Metrics& metrics, StatusBoard& board);
  ~FaultJournal();

  void on_fault(int32_t replica, Time now, const core::event::FaultSeen& seen,
                const Touched& touched, const KvPlan& kv);
  void on_resumed(int32_t replica, Time now);
  void on_gave_up(int32_t replica, Time now, const Error& why);

 private:
  struct OpenFault {
    StatusBoard::FaultId id = 0;
    std::string account;
    Time began;
    Time recovery_began;  // With the first of the faults that followed each other.
  };

  void close(int32_t replica, Time now, std::string_view ending);

  const std::string report_folder_;
  const Deployment& deployment_;
  const Adapters& adapters_;
  Metrics& metrics_;
  StatusBoard& board_;
  std::vector<std::optional<OpenFault>> open_;  // For each replica.
  std::vector<std::string> last_report_files_;  // Likewise. Only the writer touches them.
  TaskPool writer_{1};                          // A slow disk must not delay a recovery.
};

}  // namespace relight::engine
