#include "front/core/recovery/supervisor.h"

#include <algorithm>

namespace relight::core {
namespace {

using protocol::FaultCause;

constexpr Duration kIdleProbeInterval = std::chrono::seconds(1);
constexpr Duration kFirstBackOff = std::chrono::milliseconds(100);
constexpr int32_t kMaxBackOffDoublings = 5;
constexpr Duration kLongestBackOff = std::chrono::minutes(1);
constexpr int32_t kFreeRestarts = 2;
// Loading weights holds the deadline off, but not for a group that dies each time it has them.
constexpr int32_t kMaxColdStarts = 3;

Duration back_off(int32_t futile_starts, Duration time_down) {
  if (futile_starts <= kFreeRestarts) return {};
  const int32_t doublings = std::min(futile_starts - kFreeRestarts - 1, kMaxBackOffDoublings);
  // A replica may be down for days while others serve, and each attempt is a fault in the log.
  return std::max(kFirstBackOff * (1 << doublings), std::min(time_down / 20, kLongestBackOff));
}

}  // namespace

Supervisor::Supervisor(const ReplicaConfig& config, std::vector<Event>& events)
    : config_(config), events_(events), loading_patience_(config.hang_timeout) {}

bool Supervisor::cannot_start() const { return futile_starts_ > kFreeRestarts; }

void Supervisor::start_if_due(Time now) {
  if (epoch_ == 0) start_at_ = phase_began_ = stalled_since_ = now;
  if (workers_ != Workers::kNone || phase_ == Phase::kFailed || now < start_at_) return;
  workers_ = Workers::kLoading;
  last_sign_of_life_ = now;
  progressed_ = answered_ = false;
  if (!weights_resident_) ++cold_starts_;
  events_.emplace_back(event::StartWorkers{.epoch = ++epoch_});
}

void Supervisor::on_progress(Time now) {
  last_sign_of_life_ = now;
  progressed_ = true;
  if (is_loading() && !weights_resident_ && cold_starts_ <= kMaxColdStarts) extend_recovery(now);
}

void Supervisor::on_ready(Time now) {
  on_progress(now);
  workers_ = Workers::kReady;
  weights_resident_ = true;
  if (phase_ != Phase::kStarting) return;
  enter(Phase::kServing, now);
  if (epoch_ > 1) events_.emplace_back(event::Resumed{});
}

void Supervisor::on_answer(Time now) {
  on_progress(now);
  answered_ = true;
  futile_starts_ = 0;
}

void Supervisor::on_working(Time now) {
  cold_starts_ = 0;
  if (phase_ != Phase::kRecovering) return;
  enter(Phase::kServing, now);
  events_.emplace_back(event::Resumed{});
}

void Supervisor::restart(Time now, FaultCause cause) {
  // Parts of loading show no progress, such as a driver's start, and may simply be slow.
  if (is_loading() && cause == FaultCause::kHang) {
    loading_patience_ =
        std::min(2 * loading_patience_, std::max(config_.recovery_timeout, config_.hang_timeout));
  }
  if (!answered_) ++futile_starts_;
  const bool discard_memory = cause == FaultCause::kDeviceMemory;
  if (discard_memory || cause == FaultCause::kKeeperLost) weights_resident_ = false;

  workers_ = Workers::kStopping;
  events_.emplace_back(event::StopWorkers{.discard_memory = discard_memory});
  if (phase_ == Phase::kServing) {
    enter(Phase::kRecovering, now);
    stalled_since_ = now;
  }
}

void Supervisor::on_stopped(Time now) {
  if (workers_ != Workers::kStopping) return;
  workers_ = Workers::kNone;
  start_at_ = now + back_off(futile_starts_, now - phase_began_);
}

void Supervisor::give_up(Time now) {
  if (is_loading() || is_ready()) {
    workers_ = Workers::kStopping;
    events_.emplace_back(event::StopWorkers{});
  }
  enter(Phase::kFailed, now);
}

std::optional<Duration> Supervisor::hung_for(Time now, bool steps_in_flight) const {
  const Duration silence = now - last_sign_of_life_;
  const bool hung = is_loading() ? silence > loading_patience_
                                 : is_ready() && steps_in_flight && silence > config_.hang_timeout;
  return hung ? std::optional(silence) : std::nullopt;
}

bool Supervisor::idle_probe_is_due(Time now) const {
  return now - last_sign_of_life_ >= kIdleProbeInterval;
}

bool Supervisor::recovery_is_overdue(Time now) const {
  if (phase_ != Phase::kStarting && phase_ != Phase::kRecovering) return false;
  // An attempt that is getting somewhere may finish: it will commit or fail, and a long step is no
  // fault.
  if ((is_loading() || is_ready()) && progressed_) return false;
  return epoch_ > 0 && now - stalled_since_ >= config_.recovery_timeout;
}

void Supervisor::enter(Phase phase, Time now) {
  phase_ = phase;
  phase_began_ = now;
}

}  // namespace relight::core
