#include "front/engine/driver.h"

#include <algorithm>
#include <chrono>
#include <limits>
#include <utility>

#include "common/base/logging/log.h"
#include "common/base/machine.h"

namespace relight::engine {
namespace {

// However short the hang timeout, a busy machine may keep a thread waiting this long.
constexpr Duration kShortestSilence = std::chrono::seconds(5);
// Kubernetes allows 30 s for all of a shutdown.
constexpr Duration kLongestSave = std::chrono::seconds(20);

Time real_now() { return std::chrono::steady_clock::now(); }

std::vector<ReplicaRunner> make_runners(Commons& commons, ipc::Cluster& cluster) {
  std::vector<ReplicaRunner> runners;
  runners.reserve(commons.deployment.cluster.groups);
  for (int32_t index = 0; index < commons.deployment.cluster.groups; ++index) {
    runners.emplace_back(index, commons.deployment, cluster.group(index), commons.adapters,
                         commons.metrics);
  }
  return runners;
}

int32_t shared_prompt_tokens(const core::ReplicaConfig& replica) {
  return replica.prefix_caching ? replica.block_size + 1 : std::numeric_limits<int32_t>::max();
}

std::unique_ptr<Tracer> make_tracer(const options::LogSettings& settings) {
  return settings.otlp_traces_endpoint.empty() ? nullptr : std::make_unique<Tracer>(settings);
}

}  // namespace

Error shutting_down() {
  return make_error(ErrorKind::kUnavailable, "The server is shutting down.");
}

Commons::Commons(options::Settings given, ServedModel served, Deployment planned)
    : settings(std::move(given)),
      model(std::move(served)),
      deployment(std::move(planned)),
      adapters(settings, model.names, *deployment.cluster.shelf, *deployment.cluster.estate),
      budget(std::make_shared<Budget>(settings)),
      admission(deployment.max_queued_requests, deployment.max_queued_tokens,
                budget->has_rival_tenants()),
      metrics(model.names.front(), deployment),
      board(std::max(settings.recovery.hang_timeout, kShortestSilence)),
      request_log(settings.logs),
      context(model.max_model_len) {}

Driver::Driver(Commons& commons, std::unique_ptr<ipc::Cluster> cluster)
    : commons_(commons),
      cluster_(std::move(cluster)),
      tracer_(make_tracer(commons.settings.logs)),
      journal_(commons.settings.recovery.crash_report_dir, commons.deployment, commons.adapters,
               commons.metrics, commons.board),
      fleet_(make_runners(commons, *cluster_), journal_),
      masks_(commons.loop, fleet_),
      workshop_{.model = commons.model,
                .fleet = fleet_,
                .masks = masks_,
                .metrics = commons.metrics,
                .shared_prompt_tokens = shared_prompt_tokens(commons.deployment.replica)},
      runs_(workshop_, commons.loop, commons.request_log, tracer_.get(),
            commons.settings.recovery.injected_faults),
      stats_line_(commons.settings.logs, commons.deployment.cluster.device, commons.metrics),
      clock_(real_now()),
      now_(clock_.at(real_now())),
      stats_(commons.deployment.cluster.groups) {}

Result<void> Driver::run() {
  for (Duration idle = turn(); !stopped_ || commons_.admission.open_requests() > 0; idle = turn()) {
    commons_.loop.run_once(cluster_->poll_fd(), idle);
  }
  if (!failure_) save_caches();
  commons_.loop.close();
  if (failure_) return *failure_;
  return {};
}

void Driver::save_caches() {
  fleet_.save_caches();
  for (const Time end = now_ + kLongestSave; fleet_.is_saving_caches();) {
    if (now_ >= end) return log::warning("There was no time to save all of the cache.");
    fleet_.advance(now_);
    commons_.loop.run_once(cluster_->poll_fd(), fleet_.has_news() ? Duration::zero() : kTick);
    now_ = clock_.at(real_now());
    cluster_->service(now_);
    fleet_.absorb(now_);
  }
}

// Returns how long the thread may sleep.
Duration Driver::turn() {
  now_ = clock_.at(real_now());
  cluster_->service(now_);
  fleet_.absorb(now_);
  runs_.settle();
  const Duration wait_for_masks = masks_.worth_waiting();
  if (wait_for_masks == Duration::zero() && !stopped_) fleet_.advance(now_);

  watch_life_cycle();
  runs_.settle();
  // A client that has its reply finds it in the metrics.
  publish();
  runs_.deliver();
  if (drain_deadline_ && !stopped_ && commons_.admission.open_requests() == 0) {
    stop(shutting_down());
  }
  if (wait_for_masks > Duration::zero()) return wait_for_masks;
  return fleet_.has_news() && !stopped_ ? Duration::zero() : kTick;
}

void Driver::watch_life_cycle() {
  if (stopped_) return;
  failure_ = fleet_.failure();
  if (failure_) {
    stop({.kind = ErrorKind::kUnavailable, .message = failure_->message});
  } else if (drain_deadline_ && now_ >= *drain_deadline_) {
    const int64_t open = commons_.admission.open_requests();
    if (open > 0) log::warning("{} requests outlasted --shutdown-timeout, and are failed.", open);
    stop(make_error(ErrorKind::kUnavailable, "The server shut down before this request ended."));
  }
}

void Driver::publish() {
  bool phases_changed = false;
  for (const ReplicaRunner& runner : fleet_.runners()) {
    const core::ReplicaStats stats = runner.replica().stats();
    phases_changed |= stats.phase != stats_[runner.index()].phase;
    stats_[runner.index()] = stats;
    commons_.metrics.set_stats(runner.index(), stats);
  }
  if (phases_changed || now_ >= details_due_) {
    details_due_ = now_ + kTick;
    std::vector<WorkerStatus> workers;
    for (const ReplicaRunner& runner : fleet_.runners()) {
      std::ranges::move(runner.workers(), std::back_inserter(workers));
    }
    commons_.board.post_workers(std::move(workers));
    if (commons_.settings.lora.enable_lora) runs_.report_adapters();
  }

  Health health = judge_health(stats_, now_, drain_deadline_ || stopped_, failure_);
  const bool becomes_ready = !was_ready_ && health.ready;
  if (becomes_ready) become_ready();
  commons_.board.post(std::move(health), stats_);
  if (becomes_ready) commons_.board.announce_ready();
  if (was_ready_) stats_line_.tick(real_now(), stats_);
}

void Driver::become_ready() {
  was_ready_ = true;
  for (const ReplicaRunner& runner : fleet_.runners()) {
    if (!commons_.deployment.kv.owns_memory) commons_.host_kv_bytes += runner.kv_bytes();
    if (runner.kv())
      commons_.context = std::min(commons_.context.load(), runner.kv()->max_model_len);
  }
  commons_.budget->fit_to(memory_limits().available);
  commons_.admission.open();
}

void Driver::start(Job job) {
  if (stopped_) return refuse(std::move(job), *stopped_);
  runs_.start(std::move(job));
}

void Driver::load_adapter(AdapterRef adapter, std::function<void(Result<void>)> done) {
  if (stopped_) return done(*stopped_);
  fleet_.load_adapter(std::move(adapter), std::move(done));
}

void Driver::drain() {
  if (drain_deadline_) return;
  drain_deadline_ = now_ + commons_.settings.recovery.shutdown_timeout;
}

void Driver::stop(const Error& error) {
  if (stopped_) return;
  stopped_ = error;
  commons_.admission.close(error);
  runs_.stop_all(error);
  fleet_.abandon_adapter_loads(error);
}

}  // namespace relight::engine
