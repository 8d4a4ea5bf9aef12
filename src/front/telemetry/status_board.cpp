#include "front/telemetry/status_board.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <utility>

#include "front/threads/event_loop.h"

namespace relight::engine {
namespace {

using core::Phase;
using core::ReplicaStats;

// A shorter recovery is no reason for a load balancer to send traffic elsewhere.
constexpr Duration kUnreadyAfter = std::chrono::seconds(2);

int64_t count_in(std::span<const ReplicaStats> replicas, Phase phase) {
  return std::ranges::count(replicas, phase, &ReplicaStats::phase);
}

// Empty if nothing is amiss.
std::string degradation(std::span<const ReplicaStats> replicas) {
  const int64_t serving = count_in(replicas, Phase::kServing);
  if (serving > 0 && serving < std::ssize(replicas)) {
    return fmt::format("{} of {} replicas are serving.", serving, replicas.size());
  }
  const auto shedding = std::ranges::find_if(replicas, &ReplicaStats::degraded);
  if (shedding == replicas.end()) return {};
  return fmt::format("After faults under load, steps are limited to {} tokens{}.",
                     shedding->step_token_limit,
                     shedding->features_off ? ", without graphs, speculation or prefix reuse" : "");
}

Health while_recovering(std::span<const ReplicaStats> replicas, Time now) {
  Duration lasted = Duration::max();
  for (const ReplicaStats& replica : replicas) {
    if (replica.phase == Phase::kRecovering) lasted = std::min(lasted, now - replica.phase_began);
  }
  return {.state = State::kRecovering,
          .healthy = true,
          .ready = lasted < kUnreadyAfter,
          .degraded = std::ranges::any_of(replicas, &ReplicaStats::degraded),
          .detail = fmt::format("A worker failed {:.1f} s ago, and requests wait for the next.",
                                to_seconds(lasted))};
}

}  // namespace

std::string_view name_of(State state) {
  constexpr std::array kNames = {"starting", "serving", "recovering", "draining", "failed"};
  return kNames.at(static_cast<size_t>(state));
}

Health judge_health(std::span<const ReplicaStats> replicas, Time now, bool draining,
                    const std::optional<Error>& failure) {
  if (failure) return {.state = State::kFailed, .detail = failure->message};
  if (draining) return {.state = State::kDraining, .healthy = true};
  if (count_in(replicas, Phase::kStarting) > 0) return {.state = State::kStarting};
  if (count_in(replicas, Phase::kServing) == 0) return while_recovering(replicas, now);
  std::string detail = degradation(replicas);
  return {.state = State::kServing,
          .healthy = true,
          .ready = true,
          .degraded = !detail.empty(),
          .detail = std::move(detail)};
}

StatusBoard::StatusBoard(Duration silence_limit)
    : silence_limit_(silence_limit),
      started_(std::chrono::steady_clock::now()),
      posted_at_(started_) {}

void StatusBoard::post(Health health, std::span<const ReplicaStats> replicas) {
  int64_t blocks = 0;
  int64_t blocks_in_use = 0;
  const std::scoped_lock lock(mutex_);
  status_.health = std::move(health);
  status_.running = status_.waiting = 0;
  for (const ReplicaStats& replica : replicas) {
    status_.running += replica.running;
    status_.waiting += replica.waiting;
    blocks += replica.blocks;
    blocks_in_use += replica.blocks_in_use;
  }
  status_.kv_usage = static_cast<double>(blocks_in_use) / std::max<int64_t>(blocks, 1);
  posted_at_ = std::chrono::steady_clock::now();
  changed_.notify_all();
}

void StatusBoard::post_workers(std::vector<WorkerStatus> workers) {
  const std::scoped_lock lock(mutex_);
  status_.workers = std::move(workers);
}

StatusBoard::FaultId StatusBoard::add_fault(FaultStatus fault) {
  const std::scoped_lock lock(mutex_);
  if (status_.faults.size() == kFaultsKept) status_.faults.erase(status_.faults.begin());
  status_.faults.push_back(std::move(fault));
  return status_.faults_seen++;
}

FaultStatus* StatusBoard::find_fault(FaultId id) {
  const FaultId oldest = status_.faults_seen - status_.faults.size();
  return id < oldest ? nullptr : &status_.faults[id - oldest];
}

void StatusBoard::end_fault(FaultId id, Duration pause) {
  const std::scoped_lock lock(mutex_);
  if (FaultStatus* fault = find_fault(id)) fault->pause = pause;
}

void StatusBoard::attach_report(FaultId id, std::string json, std::string file) {
  const std::scoped_lock lock(mutex_);
  if (FaultStatus* fault = find_fault(id)) {
    fault->crash_report = std::make_shared<const std::string>(std::move(json));
    fault->crash_report_file = std::move(file);
  }
}

void StatusBoard::announce_ready() {
  const std::scoped_lock lock(mutex_);
  was_ready_ = true;
  changed_.notify_all();
}

void StatusBoard::announce_stopped(const Result<void>& outcome) {
  std::vector<OnStopped> listeners;
  {
    const std::scoped_lock lock(mutex_);
    outcome_ = outcome;
    listeners.swap(on_stopped_);
    changed_.notify_all();
  }
  for (const OnStopped& stopped : listeners) stopped(outcome);
}

Health StatusBoard::health() const {
  std::unique_lock lock(mutex_);
  const auto is_fresh = [&] {
    return outcome_ || std::chrono::steady_clock::now() - posted_at_ < silence_limit_;
  };
  // If the whole process was paused, the engine's thread is about to post.
  if (changed_.wait_for(lock, 2 * kTick, is_fresh)) return status_.health;
  return {.state = status_.health.state,
          .detail = fmt::format("The engine's own thread has been stuck for {:.0f} s.",
                                to_seconds(std::chrono::steady_clock::now() - posted_at_))};
}

Status StatusBoard::status() const {
  Health present = health();
  const std::scoped_lock lock(mutex_);
  Status status = status_;
  status.health = std::move(present);
  status.uptime = std::chrono::steady_clock::now() - started_;
  return status;
}

Result<bool> StatusBoard::wait_until_ready(Duration timeout) const {
  std::unique_lock lock(mutex_);
  if (!changed_.wait_for(lock, timeout, [&] { return was_ready_ || outcome_; })) return false;
  if (was_ready_) return true;
  if (!*outcome_) return outcome_->error();
  return make_error(ErrorKind::kUnavailable, "The engine was stopped before it was ready.");
}

void StatusBoard::on_stopped(OnStopped stopped) {
  std::unique_lock lock(mutex_);
  if (!outcome_) return on_stopped_.push_back(std::move(stopped));
  lock.unlock();
  stopped(*outcome_);
}

}  // namespace relight::engine
