#include "front/fleet/replica_runner.h"

#include <algorithm>
#include <utility>

#include "common/base/logging/log.h"
#include "common/base/numeric.h"
#include "common/base/overloaded.h"
#include "front/deployment/tier_plan.h"

namespace relight::engine {
namespace {

int32_t tokens_in(const protocol::StepPlan& plan) {
  int32_t tokens = 0;
  for (const protocol::Row& row : plan.rows) tokens += row.count;
  return tokens;
}

State state_of(core::Phase phase) {
  switch (phase) {
    case core::Phase::kStarting:
      return State::kStarting;
    case core::Phase::kServing:
      return State::kServing;
    case core::Phase::kRecovering:
      return State::kRecovering;
    case core::Phase::kFailed:
      break;
  }
  return State::kFailed;
}

}  // namespace

ReplicaRunner::ReplicaRunner(int32_t index, const Deployment& deployment, ipc::WorkerGroup& group,
                             Adapters& adapters, Metrics& metrics)
    : index_(index),
      deployment_(deployment),
      group_(group),
      adapters_(adapters),
      metrics_(metrics),
      replica_(deployment.replica) {}

std::vector<core::Event> ReplicaRunner::absorb(Time now) {
  namespace event = ipc::event;
  has_news_ = false;
  for (ipc::GroupEvent& report : group_.take_events()) {
    std::visit(Overloaded{
                   [&](event::Loaded& loaded) { on_loaded(now, loaded.ranks); },
                   [&](event::Ready& ready) { on_ready(now, std::move(ready)); },
                   [&](event::Stepped& step) { replica_.on_result(now, std::move(step.result)); },
                   [&](event::Drafting& begun) { replica_.on_drafting(begun.step, begun.rank); },
                   [&](event::Progressed&) { replica_.on_progress(now); },
                   [&](event::Faulted& dead) { replica_.on_fault(now, std::move(dead.fault)); },
                   [&](event::Refused& refused) { on_refused(now, refused.error); },
                   [&](event::Stopped&) { replica_.on_stopped(now); },
                   [&](event::AdapterLoaded& answer) { on_adapter(answer); },
               },
               report);
  }
  free_unused_adapters();
  return carry_out(replica_.take_events());
}

std::vector<core::Event> ReplicaRunner::advance(Time now) {
  return carry_out(
      replica_.advance(now, {.rank = group_.slowest_rank(), .frozen = group_.is_frozen()}));
}

std::vector<core::Event> ReplicaRunner::carry_out(std::vector<core::Event> events) {
  namespace event = core::event;
  std::vector<core::Event> news;
  for (core::Event& next : events) {
    if (const auto* send = std::get_if<event::SendPlan>(&next)) {
      group_.send(send->plan);
      if (!send->plan.rows.empty()) metrics_.on_step(index_, tokens_in(send->plan));
    } else if (const auto* start = std::get_if<event::StartWorkers>(&next)) {
      has_news_ = true;
      start_workers(start->epoch);
    } else if (const auto* stop = std::get_if<event::StopWorkers>(&next)) {
      has_news_ = true;
      is_ready_ = false;
      group_.stop(stop->discard_memory);
    } else {
      news.push_back(std::move(next));
    }
  }
  return news;
}

void ReplicaRunner::start_workers(protocol::Epoch epoch) {
  const std::vector<protocol::Adapter> adapters = adapters_.in_use();
  adapter_outcomes_.clear();
  // Of these the workers report only failures.
  for (const protocol::Adapter& adapter : adapters) adapter_outcomes_[adapter.id].emplace();
  group_.start(epoch, adapters);
}

void ReplicaRunner::on_loaded(Time now, const std::vector<protocol::RankReport>& ranks) {
  ranks_ = ranks;
  if (!kv_) {
    const Result<KvPlan> plan = plan_kv(deployment_.kv, ranks);
    if (!plan) return on_refused(now, plan.error());
    kv_ = *plan;
  }
  replica_.on_progress(now);
  group_.attach_kv(kv_->blocks);
}

void ReplicaRunner::on_ready(Time now, ipc::event::Ready ready) {
  const Result<void> fits = check_tiers_fit(deployment_.replica.tiers, kv_->shape, ready.inventory);
  if (!fits) return on_refused(now, fits.error());
  int64_t bytes_per_block = 0;
  for (const protocol::RankReport& rank : ranks_) bytes_per_block += rank.kv_bytes_per_block;
  const bool overlaps = std::ranges::all_of(ranks_, &protocol::RankReport::overlaps_steps);
  replica_.on_ready(now, {.blocks = kv_->blocks,
                          .max_model_len = kv_->max_model_len,
                          .overlaps_steps = overlaps && deployment_.overlap_steps,
                          .kv_survived = ready.kv_survived,
                          .cache = kv_->shape,
                          .bytes_per_block = bytes_per_block,
                          .inventory = std::move(ready.inventory)});
  is_ready_ = true;
  obstacle_.reset();
  if (!std::exchange(was_ever_ready_, true)) {
    metrics_.on_kv_planned(index_, kv_->whole_lines());
    log_layout();
    log_tiers();
  }
  send_new_adapters();
}

void ReplicaRunner::on_refused(Time now, const Error& error) {
  if (was_ever_ready_) {
    // While other replicas serve, it may wait for its files to be put back.
    obstacle_ = error;
    replica_.on_fault(now, {.cause = protocol::FaultCause::kCrash, .detail = error.message});
  } else if (!refusal_) {
    refusal_ = error;
  }
}

void ReplicaRunner::send_new_adapters() {
  if (!is_ready_) return;
  for (const protocol::Adapter& adapter : adapters_.in_use()) {
    if (adapter_outcomes_.try_emplace(adapter.id).second) group_.load_adapter(adapter);
  }
}

// An adapter's last user may be a request on any thread, so this looks rather than being told.
void ReplicaRunner::free_unused_adapters() {
  if (!is_ready_ || adapter_outcomes_.empty()) return;
  const std::vector<protocol::AdapterId> ids = adapters_.ids_in_use();
  const auto is_unused = [&](const auto& known) {
    return !std::ranges::binary_search(ids, known.first);
  };
  if (std::erase_if(adapter_outcomes_, is_unused) > 0) group_.keep_adapters(ids);
}

void ReplicaRunner::on_adapter(const ipc::event::AdapterLoaded& answer) {
  adapter_outcomes_[answer.id] = answer.error ? Result<void>(*answer.error) : Result<void>();
  if (!answer.error) return;
  if (!was_ever_ready_) {
    if (!refusal_) refusal_ = answer.error;
  } else if (const auto name = adapters_.withdraw(answer.id)) {
    log::error("The adapter '{}' is no longer served. {}", *name, answer.error->message);
  }
}

std::optional<Result<void>> ReplicaRunner::adapter_outcome(protocol::AdapterId id) const {
  const auto found = adapter_outcomes_.find(id);
  if (!is_ready_ || found == adapter_outcomes_.end()) return std::nullopt;
  return found->second;
}

std::vector<WorkerStatus> ReplicaRunner::workers() const {
  const core::ReplicaStats stats = replica_.stats();
  std::vector<WorkerStatus> workers;
  for (const ipc::RankProcess& process : group_.processes()) {
    const auto rank = static_cast<int32_t>(workers.size());
    workers.push_back({.replica = index_,
                       .rank = rank,
                       .host = process.host,
                       .pid = process.pid,
                       .device = rank < std::ssize(ranks_) ? ranks_[rank].device : "",
                       .epoch = stats.epoch,
                       .state = state_of(stats.phase)});
  }
  return workers;
}

int64_t ReplicaRunner::kv_bytes() const {
  int64_t per_block = 0;
  for (const protocol::RankReport& rank : ranks_) per_block += rank.kv_bytes_per_block;
  return kv_ ? per_block * kv_->blocks : 0;
}

void ReplicaRunner::log_layout() const {
  int64_t weight_bytes = 0;
  for (const protocol::RankReport& rank : ranks_) weight_bytes += rank.weight_bytes;
  log::info(
      "{} on {}{} in {}: {} MiB of weights, a KV cache of {} tokens ({} MiB), and a context of {} "
      "tokens.",
      deployment_.cluster.groups > 1 ? fmt::format("Replica {} runs", index_) : "The model runs",
      ranks_.size() > 1 ? fmt::format("{} ranks of ", ranks_.size()) : "", ranks_.front().device,
      ranks_.front().dtype, ceil_div(weight_bytes, kMiB),
      int64_t{kv_->whole_lines()} * deployment_.kv.block_size, ceil_div(kv_bytes(), kMiB),
      kv_->max_model_len);
}

void ReplicaRunner::log_tiers() const {
  const core::TierStats tiers = replica_.stats().tiers;
  if (tiers.host_bytes == 0) return;
  log::info("KV may take {} MiB of host memory{}.", ceil_div(tiers.host_bytes, kMiB),
            tiers.disk_bytes == 0 ? ""
                                  : fmt::format(", and {} MiB in {}, where {} MiB were found",
                                                ceil_div(tiers.disk_bytes, kMiB),
                                                deployment_.cluster.worker.tiers.folder,
                                                ceil_div(tiers.disk_bytes_used, kMiB)));
}

}  // namespace relight::engine
