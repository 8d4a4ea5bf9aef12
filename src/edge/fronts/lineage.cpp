// Starting and replacing fronts. What becomes of the calls is in lineage_calls.cpp.

#include "edge/fronts/lineage.h"

#include <algorithm>
#include <chrono>
#include <utility>
#include <variant>

#include "common/base/logging/log.h"

namespace relight::edge {
namespace {

using namespace std::chrono_literals;

// However short the hang timeout, a busy machine may keep a process waiting this long.
constexpr Duration kLeastPatience = 1s;
// Loading the program itself may take longer, from a cold disk.
constexpr Duration kLeastPatienceAtStart = 5s;
// A front takes this long to call its own engine stuck.
constexpr Duration kLeastTrial = 5s;
constexpr Duration kUnreadyAfter = 2s;
constexpr Duration kQuietAfter = 1s;
constexpr Duration kFirstBackOff = 100ms;
constexpr int32_t kQuickStarts = 3;
constexpr int32_t kMostDoublings = 5;
// For the front's own, better, error to come first.
constexpr Duration kDrainGrace = 1s;

Error error_of(const calls::Ended& ended) {
  return {.kind = ended.is_configuration ? ErrorKind::kConfiguration : ErrorKind::kUnavailable,
          .message = ended.failure};
}

std::string describe(const protocol::Fault& fault) {
  return fmt::format("{} ({})", name_of(fault.cause), fault.detail);
}

}  // namespace

Lineage::Lineage(Grounds& grounds, Heritage& heritage, calls::PlannedModel model,
                 std::shared_ptr<const FrontProgram> program, int64_t promised_bytes)
    : grounds_(grounds),
      heritage_(heritage),
      model_(std::move(model)),
      program_(std::move(program)),
      promised_bytes_(promised_bytes),
      estate_(grounds.vault, heritage.vault, grounds.graveyard),
      suspects_(std::max(model_.hang_timeout, kLeastTrial) + kLeastPatience) {
  heritage_.lineages.insert(this);
  grounds_.poller.set_alarm({});
}

Lineage::~Lineage() {
  fail_all(make_error(ErrorKind::kUnavailable, "The server is shutting down."));
  heritage_.lineages.erase(this);
}

void Lineage::service() {
  if (front_) tend_front();
  if (successor_.process) tend_successor();
  if (!is_over_) check_deadlines();
  if (is_over_) return;

  if (!front_ && grounds_.now >= start_due_) {
    Result<std::unique_ptr<FrontProcess>> started = start_front(model_);
    if (!started && !has_served_) return end(started.error());
    if (!started) return on_death({.fault = {.detail = started.error().message}});
    front_ = *std::move(started);
  }
  if (stage_ == Stage::kPrepared && may_begin_) give_turn();
  send_waiting_calls();
  if (metrics_due_ && grounds_.now >= *metrics_due_) ask_for_metrics();
  const bool is_done = drain_deadline_ ? waiting_.empty() : is_retiring_ && tickets_.empty();
  if (is_done && stage_ == Stage::kReady && !std::exchange(was_told_to_drain_, true)) {
    ask_for_metrics();
    // Its successor has the caches that matter, so it need not put its own away.
    front_->send(drain_deadline_ ? calls::ToFront(calls::Drain{}) : calls::Yield{});
  }
}

Result<std::unique_ptr<FrontProcess>> Lineage::start_front(const calls::PlannedModel& model) {
  return FrontProcess::start(*program_,
                             calls::Serve{model.settings, heritage_.fronts_started++,
                                          promised_bytes_, model_.device_share},
                             grounds_.poller, grounds_.graveyard, grounds_.now);
}

Duration Lineage::patience() const {
  return std::max(model_.hang_timeout,
                  stage_ == Stage::kReading ? kLeastPatienceAtStart : kLeastPatience);
}

void Lineage::tend_front() {
  estate_.answer_requests(front_->estate_socket());
  for (calls::FromFront& message : front_->hear(grounds_.now)) {
    std::visit([this](auto& each) { hear(each); }, message);
    if (std::holds_alternative<calls::Ended>(message)) return;
  }
  if (const auto death = front_->check(grounds_.now, patience())) {
    on_death(*death);
  } else if (stage_ >= Stage::kReady && bulletin_.is_stuck) {
    on_death({{protocol::FaultCause::kHang, 0, "its engine's thread is stuck"}, true});
  }
}

void Lineage::check_deadlines() {
  const bool is_leaving = is_retiring_ || drain_deadline_;
  if (is_leaving && tickets_.empty() && stage_ < Stage::kReady) return end(std::nullopt);
  if (drain_deadline_ && grounds_.now > *drain_deadline_ + kDrainGrace) {
    fail_all(
        make_error(ErrorKind::kUnavailable, "The server shut down before this request ended."));
  }
  if (down_since_ && grounds_.now - *down_since_ > model_.recovery_timeout) {
    end(make_error(ErrorKind::kUnavailable,
                   "No front has been ready for {:g} s (--recovery-timeout).",
                   to_seconds(model_.recovery_timeout)));
  }
}

void Lineage::begin() {
  may_begin_ = true;
  grounds_.poller.set_alarm({});
}

void Lineage::drain() {
  if (!drain_deadline_) drain_deadline_ = grounds_.now + model_.shutdown_timeout;
  grounds_.poller.set_alarm({});
}

void Lineage::give_turn() {
  stage_ = Stage::kLoading;
  for (const auto& [key, value] : heritage_.notes) front_->send(calls::Note{key, value});
  front_->send(calls::Turn{estate_.has_keeper()});
}

void Lineage::hear(calls::Prepared& prepared) {
  stage_ = Stage::kPrepared;
  // A later front does not read the adapters that the settings name, so its digest differs.
  if (!files_digest_) files_digest_ = prepared.files_digest;
}

void Lineage::hear(calls::Bulletin& bulletin) {
  bulletin_ = std::move(bulletin);
  if (stage_ >= Stage::kReady) return;
  stage_ = Stage::kAnswering;
  if (!bulletin_.health.healthy) return;

  stage_ = Stage::kReady;
  has_served_ = true;
  failed_starts_ = 0;
  metrics_due_ = grounds_.now;
  is_down_by_plan_ = false;
  if (!std::exchange(down_since_, std::nullopt)) return;
  const auto now = std::chrono::system_clock::now();
  for (FrontFault& lost : heritage_.faults) {
    if (lost.pause) continue;
    lost.pause = now - lost.time;
    log::warning(
        "Front fault in the model '{}': {}. {} request{} waited. A new front was ready after "
        "{:.0f} ms.",
        model_.name, describe(lost.fault), lost.requests, lost.requests == 1 ? "" : "s",
        1000 * to_seconds(*lost.pause));
  }
}

void Lineage::hear(calls::Note& note) {
  for (Lineage* other : heritage_.lineages) {
    if (other != this && other->stage_ >= Stage::kLoading) other->front_->send(note);
  }
  if (note.value.empty()) {
    heritage_.notes.erase(note.key);
  } else {
    heritage_.notes[note.key] = std::move(note.value);
  }
}

void Lineage::hear(calls::Ended& ended) {
  if (ended.failure.empty()) {
    if (stage_ != Stage::kYielding) return end(std::nullopt);
    take_calls_back(/*was_lost=*/false);
    return let_front_go();
  }
  if (!has_served_) return end(error_of(ended));
  // What the last front held, such as a port, may take a moment to be free.
  if (stage_ < Stage::kReady && failed_starts_ < kQuickStarts)
    return on_death({.fault = {.detail = ended.failure}});
  end(Error{.kind = ErrorKind::kUnavailable, .message = ended.failure});
}

void Lineage::on_death(const FrontProcess::Death& death) {
  const bool was_ready = stage_ >= Stage::kReady;
  if (death.is_evidence && was_ready) blame_calls();
  const int32_t requests = take_calls_back(/*was_lost=*/true);
  ++heritage_.restarts.at(static_cast<size_t>(death.fault.cause));
  if (!was_ready) ++failed_starts_;
  if (has_served_) {
    if (heritage_.faults.size() == Heritage::kFaultsKept) heritage_.faults.pop_front();
    heritage_.faults.push_back({std::chrono::system_clock::now(), death.fault, requests, {}});
  } else if (failed_starts_ >= kQuickStarts) {
    return end(make_error(ErrorKind::kUnavailable, "The front failed {} times as it started: {}.",
                          failed_starts_, describe(death.fault)));
  } else {
    log::warning("The front failed as it started: {}. Trying again.", describe(death.fault));
  }
  if (failed_starts_ >= kQuickStarts) {
    start_due_ = grounds_.now +
                 kFirstBackOff * (1 << std::min(failed_starts_ - kQuickStarts, kMostDoublings));
  }
  let_front_go();
  is_down_by_plan_ = false;
}

void Lineage::let_front_go() {
  const bool has_yielded = stage_ == Stage::kYielding;
  heritage_.metrics.retire(std::exchange(metrics_, {}));
  metrics_due_.reset();
  front_.reset();
  stage_ = Stage::kReading;
  was_told_to_drain_ = false;
  if (has_served_ && !down_since_) down_since_ = grounds_.now;
  if (has_yielded && successor_.process) {
    front_ = std::exchange(successor_, {}).process;
    stage_ = Stage::kPrepared;
  }
}

void Lineage::end(const std::optional<Error>& failure) {
  fail_all(make_error(ErrorKind::kUnavailable, "{}",
                      failure ? failure->message : "The server is shutting down."));
  drop_successor();
  let_front_go();
  estate_.end_keeper();
  failure_ = failure;
  is_over_ = true;
}

void Lineage::start_successor(const calls::PlannedModel& model) {
  // The last one has yet to take over, which it does as soon as it can.
  if (stage_ == Stage::kYielding) {
    take_calls_back(/*was_lost=*/false);
    let_front_go();
  }
  Result<std::unique_ptr<FrontProcess>> started = start_front(model);
  successor_ = {};
  if (started) {
    successor_.process = *std::move(started);
  } else {
    successor_.failure = started.error();
  }
}

void Lineage::tend_successor() {
  FrontProcess& process = *successor_.process;
  estate_.answer_requests(process.estate_socket());
  for (const calls::FromFront& message : process.hear(grounds_.now)) {
    if (std::holds_alternative<calls::Prepared>(message)) successor_.is_prepared = true;
    if (const auto* ended = std::get_if<calls::Ended>(&message))
      successor_.failure = error_of(*ended);
  }
  const auto death =
      process.check(grounds_.now, std::max(model_.hang_timeout, kLeastPatienceAtStart));
  if (death && !successor_.failure) {
    successor_.failure = make_error(
        ErrorKind::kUnavailable, "The new front failed as it started: {}.", describe(death->fault));
  }
  if (successor_.failure) successor_.process.reset();
}

Result<bool> Lineage::successor_is_prepared() const {
  if (is_over_)
    return make_error(ErrorKind::kUnavailable, "The model '{}' failed meanwhile.", model_.name);
  if (successor_.failure) return *successor_.failure;
  return successor_.is_prepared;
}

void Lineage::hand_over(const calls::PlannedModel& model) {
  const std::optional<double> device_share = model_.device_share;
  model_ = model;
  model_.device_share = device_share;  // It has the memory that it has.
  const bool was_ready = stage_ == Stage::kReady;
  if (was_ready) ask_for_metrics();
  stage_ = Stage::kYielding;
  is_down_by_plan_ = was_ready;
  grounds_.poller.set_alarm({});
  if (was_ready) return front_->send(calls::Yield{});
  take_calls_back(/*was_lost=*/false);
  let_front_go();
}

calls::Health Lineage::health() const {
  if (failure_) return {.state = "failed", .detail = failure_->message};
  if (!has_served_) return {};
  if (down_since_) {
    const Duration lasted = grounds_.now - *down_since_;
    return {
        .state = "recovering",
        .healthy = true,
        .ready = lasted < kUnreadyAfter,
        .detail = fmt::format("{} {:.1f} s ago, and requests wait for the next.",
                              is_down_by_plan_ ? "A reload ended the front" : "The front failed",
                              to_seconds(lasted))};
  }
  calls::Health health = bulletin_.health;
  if (const Duration silence = front_->silence(grounds_.now); silence > kQuietAfter) {
    health.degraded = true;
    health.detail = fmt::format("The front has been silent for {:.1f} s.", to_seconds(silence));
  }
  return health;
}

std::optional<pid_t> Lineage::front_pid() const {
  return front_ ? std::optional(front_->pid()) : std::nullopt;
}

}  // namespace relight::edge
