#include "front/fleet/fleet.h"

#include <algorithm>
#include <chrono>
#include <tuple>
#include <utility>

#include "common/base/logging/log.h"

namespace relight::engine {
namespace {

// Most recoveries are over sooner, and keep their KV, which a move would have to compute again.
constexpr Duration kWaitBeforeMoving = std::chrono::seconds(1);
// What one more sequence on a replica weighs against tokens that it need not compute.
constexpr int64_t kTokensPerSequence = 256;
constexpr int32_t kFaultsToRefuseAdapter = 2;

bool is_serving(const ReplicaRunner& runner) {
  return runner.replica().stats().phase == core::Phase::kServing;
}

}  // namespace

Fleet::Fleet(std::vector<ReplicaRunner> runners, FaultJournal& journal)
    : runners_(std::move(runners)), journal_(journal) {}

core::SequenceId Fleet::add(core::SequenceSpec spec, SequenceListener& listener) {
  const core::SequenceId id = spec.id = ++last_id_;
  ReplicaRunner& runner = choose(spec);
  placements_[id] = {.listener = &listener, .runner = &runner};
  runner.replica().add(std::move(spec));
  return id;
}

ReplicaRunner& Fleet::choose(const core::SequenceSpec& spec) {
  if (runners_.size() == 1) return runners_.front();
  const auto cost = [&](const ReplicaRunner& runner) {
    const core::ReplicaStats stats = runner.replica().stats();
    const int64_t load = (stats.running + stats.waiting) * kTokensPerSequence;
    const uint64_t turn = (spec.id + runner.index()) % runners_.size();
    return std::tuple(stats.phase == core::Phase::kFailed, stats.phase != core::Phase::kServing,
                      load - runner.replica().cached_prefix(spec), turn);
  };
  return *std::ranges::min_element(runners_, {}, cost);
}

void Fleet::remove(core::SequenceId id) {
  if (const auto entry = placements_.extract(id)) entry.mapped().runner->replica().remove(id);
}

void Fleet::fail(core::SequenceId id, const Error& error) {
  const auto entry = placements_.extract(id);
  if (!entry) return;
  entry.mapped().runner->replica().remove(id);
  entry.mapped().listener->on_failed(error);
}

void Fleet::set_mask(core::SequenceId id, TokenMask mask, std::vector<TokenMask> after_guesses) {
  const auto found = placements_.find(id);
  if (found == placements_.end()) return;
  if (runners_.size() > 1) found->second.unused_mask = mask;
  found->second.runner->replica().set_mask(id, std::move(mask), std::move(after_guesses));
}

void Fleet::set_paused(core::SequenceId id, bool paused) {
  const auto found = placements_.find(id);
  if (found == placements_.end()) return;
  found->second.paused = paused;
  found->second.runner->replica().set_paused(id, paused);
}

bool Fleet::is_known_culprit(uint64_t fingerprint) const {
  return std::ranges::any_of(runners_, [&](const ReplicaRunner& runner) {
    return runner.replica().is_known_culprit(fingerprint, now_);
  });
}

void Fleet::absorb(Time now) {
  now_ = now;
  for (ReplicaRunner& runner : runners_) dispatch(runner, runner.absorb(now));
  settle_adapter_loads();
}

void Fleet::advance(Time now) {
  for (ReplicaRunner& runner : runners_) {
    if (!is_set_aside(runner)) continue;
    evacuate(runner);
    // With no request waiting for it, it may take any time to get its host or its device back.
    const core::ReplicaStats stats = runner.replica().stats();
    if (stats.running + stats.waiting == 0) runner.replica().extend_recovery(now);
  }
  for (ReplicaRunner& runner : runners_) dispatch(runner, runner.advance(now));
}

bool Fleet::is_set_aside(const ReplicaRunner& runner) const {
  const core::ReplicaStats stats = runner.replica().stats();
  return stats.phase == core::Phase::kRecovering && now_ - stats.phase_began >= kWaitBeforeMoving &&
         std::ranges::any_of(runners_, is_serving);
}

void Fleet::evacuate(ReplicaRunner& from) {
  for (core::SequenceSpec& spec : from.replica().evacuate()) {
    const core::SequenceId id = spec.id;
    Placement& placement = placements_.at(id);
    placement.runner = &choose(spec);
    core::Replica& replica = placement.runner->replica();
    replica.add(std::move(spec));
    if (placement.unused_mask) replica.set_mask(id, *placement.unused_mask);
    replica.set_paused(id, placement.paused);
  }
}

void Fleet::dispatch(ReplicaRunner& from, std::vector<core::Event> events) {
  namespace event = core::event;
  for (core::Event& news : events) {
    if (auto* output = std::get_if<event::Output>(&news)) {
      on_output(std::move(*output));
    } else if (const auto* scheduled = std::get_if<event::Scheduled>(&news)) {
      if (const auto found = placements_.find(scheduled->id); found != placements_.end()) {
        found->second.listener->on_scheduled(from.index(), scheduled->cached_tokens);
      }
    } else if (const auto* failed = std::get_if<event::Failed>(&news)) {
      fail(failed->id, failed->error);
    } else if (const auto* seen = std::get_if<event::FaultSeen>(&news)) {
      on_fault(from, *seen);
    } else if (std::holds_alternative<event::Resumed>(news)) {
      journal_.on_resumed(from.index(), now_);
    } else if (const auto* gave_up = std::get_if<event::GaveUp>(&news)) {
      on_gave_up(from, gave_up->error);
    }
  }
}

void Fleet::on_output(core::event::Output output) {
  const auto found = placements_.find(output.id);
  if (found == placements_.end()) return;
  SequenceListener& listener = *found->second.listener;
  if (!output.tokens.empty()) found->second.unused_mask.reset();
  if (output.finish) placements_.erase(found);
  listener.on_output(std::move(output));
}

void Fleet::on_fault(ReplicaRunner& from, const core::event::FaultSeen& seen) {
  FaultJournal::Touched touched;
  ++faults_;
  for (const auto& [id, placement] : placements_) {
    if (placement.runner != &from) continue;
    placement.listener->on_fault(faults_);
    const std::string& request = placement.listener->request_id();
    touched.waiting.insert(request);
    if (std::ranges::count(seen.in_flight, id) > 0) touched.in_flight.insert(request);
  }
  journal_.on_fault(from.index(), now_, seen, touched, from.kv().value_or(KvPlan()));
  if (is_set_aside(from)) return;
  for (AdapterLoad& load : adapter_loads_) ++load.faults;
}

void Fleet::on_gave_up(ReplicaRunner& from, const Error& error) {
  journal_.on_gave_up(from.index(), now_, error);
  const bool never_served = !from.kv();
  if (++replicas_lost_ == runners_.size() || never_served) {
    failure_ = error;
  } else {
    log::error("Replica {} is given up, and the others carry on. {}", from.index(), error.message);
  }
}

void Fleet::save_caches() {
  for (ReplicaRunner& runner : runners_) {
    if (is_serving(runner)) runner.replica().save_cache();
  }
}

bool Fleet::is_saving_caches() const {
  return std::ranges::any_of(
      runners_, [](const ReplicaRunner& runner) { return runner.replica().is_saving_cache(); });
}

std::optional<Error> Fleet::failure() const {
  for (const ReplicaRunner& runner : runners_) {
    if (runner.refusal()) return runner.refusal();
  }
  if (failure_) return failure_;
  // The status is one that gets the server started again, on the files as they are now.
  std::optional<Error> obstacle;
  for (const ReplicaRunner& runner : runners_) {
    if (runner.obstacle()) {
      obstacle = {.kind = ErrorKind::kUnavailable, .message = runner.obstacle()->message};
    } else if (runner.replica().stats().phase != core::Phase::kFailed) {
      return std::nullopt;
    }
  }
  return obstacle;
}

void Fleet::load_adapter(AdapterRef adapter, std::function<void(Result<void>)> done) {
  adapter_loads_.push_back({.adapter = std::move(adapter), .done = std::move(done)});
  for (ReplicaRunner& runner : runners_) runner.send_new_adapters();
}

void Fleet::abandon_adapter_loads(const Error& error) {
  for (const AdapterLoad& load : std::exchange(adapter_loads_, {})) load.done(error);
}

std::optional<Result<void>> Fleet::outcome_of(const AdapterLoad& load) const {
  if (load.faults >= kFaultsToRefuseAdapter) {
    return invalid_request("lora_path", "The workers failed {} times while loading this adapter.",
                           load.faults);
  }
  for (const ReplicaRunner& runner : runners_) {
    // One that returns later loads every adapter as it starts.
    if (runner.replica().stats().phase == core::Phase::kFailed || is_set_aside(runner)) continue;
    std::optional<Result<void>> outcome = runner.adapter_outcome(load.adapter->for_workers.id);
    if (!outcome || !*outcome) return outcome;
  }
  return Result<void>();
}

void Fleet::settle_adapter_loads() {
  std::erase_if(adapter_loads_, [&](const AdapterLoad& load) {
    const std::optional<Result<void>> outcome = outcome_of(load);
    if (outcome) load.done(*outcome);
    return outcome.has_value();
  });
}

}  // namespace relight::engine
