#include "tests/front/core/sim/simulator.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "common/base/overloaded.h"
#include "tests/front/core/sim/auditor.h"
#include "tests/front/core/sim/fake_group.h"
#include "tests/front/core/sim/require.h"

namespace relight::core::sim {
namespace {

constexpr Duration kTick = std::chrono::milliseconds(25);
constexpr Duration kPatience = std::chrono::minutes(10);

class Simulation {
 public:
  explicit Simulation(const Scenario& scenario) : scenario_(scenario) {}

  Outcome run() && {
    do {
      replace_front_if_due();
      clients_.act(now_);
      std::vector<Event> events = replica_.advance(now_, group_.laggard());
      if (has_planned_all(events)) auditor_.check_fairness(is_calm());
      handle(std::move(events));
      check_accounts();

      now_ = std::min(now_ + kTick, group_.next_event().value_or(Time::max()));
      require(now_.time_since_epoch() < kPatience, "requests never ended");
      group_.act(now_);
      handle(replica_.take_events());
      check_accounts();
    } while (!is_over());

    outcome_.clients = clients_.all();
    outcome_.mishaps = group_.mishaps();
    outcome_.stats = replica_.stats();
    return std::move(outcome_);
  }

 private:
  template <typename... Args>
  void trace(fmt::format_string<Args...> format, Args&&... args) const {
    if (!scenario_.traces) return;
    fmt::print("{:8.3f} {}\n", to_seconds(now_.time_since_epoch()),
               fmt::format(format, std::forward<Args>(args)...));
  }

  void replace_front_if_due() {
    const Faults& faults = scenario_.faults;
    const Duration age = now_.time_since_epoch();
    if (front_deaths_ < faults.front_deaths.size() && age >= faults.front_deaths[front_deaths_]) {
      ++front_deaths_;
      replace_front(/*with_keeper=*/false);
    }
    if (!faults.restart || age < *faults.restart || has_restarted_) return;
    replica_.save_cache();
    has_restarted_ = !replica_.is_saving_cache();
    if (has_restarted_) replace_front(/*with_keeper=*/true);
  }

  void replace_front(bool with_keeper) {
    trace("a new front");
    group_.lose_front(with_keeper);
    replica_ = Replica(scenario_.config);
    clients_.resume_all(now_);
    down_ = false;
  }

  // Whether it has just admitted whom it would, and is not merely probing new workers.
  bool has_planned_all(const std::vector<Event>& events) const {
    const auto has_rows = [](const Event& event) {
      const auto* send = std::get_if<event::SendPlan>(&event);
      return send != nullptr && !send->plan.rows.empty();
    };
    return replica_.stats().phase == Phase::kServing && std::ranges::any_of(events, has_rows);
  }

  bool is_calm() const { return group_.mishaps() == 0 && front_deaths_ == 0 && !has_restarted_; }

  bool is_over() const {
    const Phase phase = replica_.stats().phase;
    return clients_.all_ended() && !group_.has_steps() &&
           (phase == Phase::kServing || phase == Phase::kFailed);
  }

  void handle(std::vector<Event> events) {
    const size_t faults = outcome_.faults.size();
    for (Event& event : events) {
      std::visit(
          Overloaded{
              [&](event::StartWorkers& start) { group_.start(now_, start.epoch); },
              [&](event::StopWorkers& stop) { group_.stop(now_, stop.discard_memory); },
              [&](event::SendPlan& send) { on_plan(std::move(send.plan)); },
              [&](event::Scheduled& news) { clients_.on_scheduled(news); },
              [&](event::Output& news) { clients_.on_output(now_, news); },
              [&](event::Failed& news) { on_failed(news); },
              [&](event::FaultSeen& seen) { on_fault(std::move(seen)); },
              [&](event::Resumed&) { require(std::exchange(down_, false), "resumed twice"); },
              [&](event::GaveUp&) { outcome_.gave_up_at = now_; }},
          event);
    }
    if (scenario_.evacuates && outcome_.faults.size() > faults) {
      clients_.evacuate_and_return(now_);
      handle(replica_.take_events());
    }
  }

  void on_plan(protocol::StepPlan plan) {
    for (const protocol::Row& row : plan.rows) {
      trace("step {}: slot {} runs {} from {}", plan.id, row.slot, row.count, row.first);
    }
    group_.send(now_, plan);
    outcome_.fenced_copies += std::ranges::count_if(plan.cache.copies, [&](const auto& copy) {
      return lane_of(copy.route) == protocol::Lane::kMemory && copy.id <= plan.cache.fence;
    });
    if (!plan.rows.empty()) outcome_.plans.push_back(std::move(plan));
  }

  void on_fault(event::FaultSeen seen) {
    trace("{} with [{}] in flight: {}", name_of(seen.fault.cause), fmt::join(seen.in_flight, " "),
          seen.response);
    down_ = true;
    require(std::ssize(outcome_.faults) < group_.mishaps(), "healthy workers were restarted");
    const protocol::FaultCause cause = seen.fault.cause;
    if (seen.in_flight.size() == 1 && cause != protocol::FaultCause::kKilled &&
        cause != protocol::FaultCause::kKeeperLost && !group_.laggard().frozen) {
      ++lone_kills_[scenario_.requests[seen.in_flight[0]].spec.fingerprint];
    }
    outcome_.faults.push_back(std::move(seen));
    outcome_.fault_times.push_back(now_);
  }

  void on_failed(const event::Failed& news) {
    trace("{} failed: {}", news.id, news.error.message);
    clients_.on_failed(now_, news);
    const SequenceSpec& spec = scenario_.requests[news.id].spec;
    if (news.error.kind == ErrorKind::kRequestCrashesWorker) {
      require(lone_kills_[spec.fingerprint] >= 2, "a request was convicted on too little");
    } else if (news.error.kind == ErrorKind::kInternal) {
      require(std::ranges::count(spec.tokens, kOverflowToken) > 0, "a finite request failed");
    } else if (news.error.kind == ErrorKind::kUnavailable) {
      require(replica_.stats().phase == Phase::kFailed, "a request failed during recovery");
    }
  }

  void check_accounts() {
    const ReplicaStats stats = replica_.stats();
    auditor_.check_bytes();
    outcome_.was_degraded |= stats.degraded;
    require(stats.running + stats.waiting == clients_.open(), "a sequence was lost or leaked");
    require(stats.running <= scenario_.config.max_num_seqs, "too many sequences run");
    require(stats.running > 0 || group_.has_steps() || stats.blocks_in_use == 0, "a block leaked");
    require(stats.phase != Phase::kServing || !down_, "it serves without having resumed");
  }

  const Scenario& scenario_;
  Replica replica_{scenario_.config};
  FakeGroup group_{scenario_, replica_};
  Clients clients_{scenario_, replica_};
  Auditor auditor_{scenario_, replica_, clients_};
  Time now_;
  bool down_ = false;
  size_t front_deaths_ = 0;
  bool has_restarted_ = false;
  std::map<uint64_t, int32_t> lone_kills_;
  Outcome outcome_;
};

}  // namespace

std::vector<SequenceId> Outcome::failed(ErrorKind kind) const {
  std::vector<SequenceId> ids;
  for (size_t id = 0; id < clients.size(); ++id) {
    if (clients[id].error && clients[id].error->kind == kind) ids.push_back(id);
  }
  return ids;
}

Outcome simulate(const Scenario& scenario) { return Simulation(scenario).run(); }

}  // namespace relight::core::sim
