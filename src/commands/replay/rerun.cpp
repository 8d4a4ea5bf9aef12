#include "commands/replay/rerun.h"

#include <poll.h>

#include <algorithm>
#include <utility>

#include "commands/replay/script.h"
#include "common/base/overloaded.h"

namespace relight::replay {
namespace {

constexpr int kPollMilliseconds = 50;
// A longer gap between two looks at the clock means that this process was paused.
constexpr Duration kLongestTick = std::chrono::milliseconds(4 * kPollMilliseconds);

class Rerun {
 public:
  Rerun(ipc::Cluster& cluster, const engine::CrashReport& report)
      : cluster_(cluster), group_(cluster.group(0)), report_(report) {}

  Result<std::optional<Recurrence>> run(Duration hang_timeout) && {
    group_.start(kEpoch, report_.adapters);
    while (!outcome_) {
      wait();
      cluster_.service(now_);
      for (const ipc::GroupEvent& event : group_.take_events()) {
        if (!outcome_) handle(event);
      }
      if (const Duration silence = now_ - last_news_; !outcome_ && silence > hang_timeout) {
        on_fault({.cause = protocol::FaultCause::kHang,
                  .rank = group_.slowest_rank(),
                  .detail = fmt::format("no progress for {:.1f} s", to_seconds(silence))});
      }
    }
    return *std::move(outcome_);
  }

 private:
  void wait() {
    const Time before = std::chrono::steady_clock::now();
    pollfd watched{.fd = cluster_.poll_fd(), .events = POLLIN};
    ::poll(&watched, 1, kPollMilliseconds);
    now_ += std::min<Duration>(std::chrono::steady_clock::now() - before, kLongestTick);
  }

  void handle(const ipc::GroupEvent& event) {
    namespace news = ipc::event;
    last_news_ = now_;
    std::visit(
        Overloaded{[&](const news::Loaded& loaded) { on_loaded(loaded.ranks.front().cache); },
                   [&](const news::Ready&) { send(0); },
                   [&](const news::Stepped&) { send(*running_ + 1); },
                   [&](const news::Faulted& faulted) { on_fault(faulted.fault); },
                   [&](const news::Refused& refused) { outcome_ = refused.error; },
                   [](const auto&) {}},
        event);
  }

  // Workers that failed in their first load never had a KV cache.
  void on_loaded(const CacheShape& shape) {
    const Result<engine::CrashReport> fitted = fit_to_cache(report_, shape);
    if (!fitted) {
      outcome_ = fitted.error();
      return;
    }
    script_ = write_script(*fitted);
    if (fitted->blocks == 0 && script_.plans.empty()) return pass();
    group_.attach_kv(fitted->blocks);
  }

  void send(size_t plan) {
    if (plan == script_.plans.size()) return pass();
    running_ = plan;
    group_.send(script_.plans[plan]);
  }

  void pass() { outcome_.emplace(std::nullopt); }
  void on_fault(protocol::Fault fault) {
    Recurrence recurrence{.fault = std::move(fault), .has_loaded = running_.has_value()};
    if (running_ >= script_.fills) recurrence.step = *running_ - script_.fills;
    outcome_.emplace(std::move(recurrence));
  }

  ipc::Cluster& cluster_;
  ipc::WorkerGroup& group_;
  const engine::CrashReport& report_;
  Script script_;

  Time now_ = std::chrono::steady_clock::now();
  Time last_news_ = now_;
  std::optional<size_t> running_;
  std::optional<Result<std::optional<Recurrence>>> outcome_;
};

}  // namespace

Result<std::optional<Recurrence>> rerun(ipc::Cluster& cluster, const engine::CrashReport& report,
                                        Duration hang_timeout) {
  return Rerun(cluster, report).run(hang_timeout);
}

}  // namespace relight::replay
