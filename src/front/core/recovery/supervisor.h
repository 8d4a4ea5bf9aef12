#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/base/clock.h"
#include "common/protocol/fault.h"
#include "front/core/events.h"
#include "front/core/replica.h"

namespace relight::core {

// The life cycle of a worker group, and every deadline in it. It knows nothing of sequences.
class Supervisor {
 public:
  Supervisor(const ReplicaConfig& config, std::vector<Event>& events);

  Phase phase() const { return phase_; }
  Time phase_began() const { return phase_began_; }
  protocol::Epoch epoch() const { return epoch_; }
  bool is_loading() const { return workers_ == Workers::kLoading; }
  bool is_ready() const { return workers_ == Workers::kReady; }
  bool has_answered() const { return answered_; }
  // Groups in a row have died without answering a step.
  bool cannot_start() const;

  void start_if_due(Time now);
  void on_progress(Time now);
  void on_ready(Time now);
  // The workers were idle, and have been sent a step.
  void on_work_begun(Time now) { last_sign_of_life_ = now; }
  void on_answer(Time now);
  // Real work has committed, or there is none to do.
  void on_working(Time now);
  void extend_recovery(Time now) { stalled_since_ = now; }

  void restart(Time now, protocol::FaultCause cause);
  void on_stopped(Time now);
  void give_up(Time now);

  // How long the workers have been silent, if that is too long.
  std::optional<Duration> hung_for(Time now, bool steps_in_flight) const;
  bool idle_probe_is_due(Time now) const;
  bool recovery_is_overdue(Time now) const;

 private:
  enum class Workers : uint8_t { kNone, kLoading, kReady, kStopping };

  void enter(Phase phase, Time now);

  const ReplicaConfig& config_;
  std::vector<Event>& events_;

  Phase phase_ = Phase::kStarting;
  Time phase_began_;
  Time stalled_since_;

  Workers workers_ = Workers::kNone;
  protocol::Epoch epoch_ = 0;
  Time start_at_;
  Time last_sign_of_life_;
  bool progressed_ = false;  // Both are of this epoch.
  bool answered_ = false;

  int32_t futile_starts_ = 0;
  Duration loading_patience_;
  bool weights_resident_ = false;
  int32_t cold_starts_ = 0;  // Since work last committed.
};

}  // namespace relight::core
