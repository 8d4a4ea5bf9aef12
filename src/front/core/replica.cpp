#include "front/core/replica.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "front/core/footprint.h"
#include "front/core/recovery/supervisor.h"
#include "front/core/recovery/triage.h"
#include "front/core/scheduler.h"

namespace relight::core {
namespace {

using protocol::FaultCause;

bool is_news_of(const Event& event, SequenceId id) {
  return std::visit(
      [&](const auto& news) {
        if constexpr (requires { news.id; }) return news.id == id;
        return false;
      },
      event);
}

protocol::Fault hang_of(Laggard laggard, Duration silence) {
  return {.cause = FaultCause::kHang,
          .rank = laggard.rank,
          .detail = fmt::format("no progress for {:.1f} s{}", to_seconds(silence),
                                laggard.frozen ? ", frozen from outside" : "")};
}

}  // namespace

Error culprit_error() {
  return make_error(ErrorKind::kRequestCrashesWorker,
                    "This request makes the model's worker fail even when it runs alone, so it "
                    "was stopped. Sending it again will not help: change it, and tell the "
                    "server's operator.");
}

// Joins the scheduler, which runs sequences, to the supervisor and triage, which handle faults.
class Replica::Machine {
 public:
  explicit Machine(const ReplicaConfig& config) : config_(config) {}

  void add(SequenceSpec spec) {
    if (failure_) {
      events_.emplace_back(event::Failed{.id = spec.id, .error = *failure_});
    } else if (is_known_culprit(spec.fingerprint, now_)) {
      events_.emplace_back(event::Failed{.id = spec.id, .error = culprit_error()});
    } else {
      const SequenceId id = spec.id;
      scheduler_.add(std::move(spec));
      if (const Sequence* added = roster().find(id)) {
        triage_.search().on_arrival(id, added->spec.fingerprint);
      }
    }
  }

  void remove(SequenceId id) {
    if (Sequence* sequence = roster().find(id)) roster().remove(*sequence);
    triage_.search().on_cancelled(id);
    std::erase_if(events_, [&](const Event& event) { return is_news_of(event, id); });
  }

  Roster& roster() { return scheduler_.roster(); }
  const KvCache& kv() const { return scheduler_.kv(); }
  Tiers& tiers() { return scheduler_.tiers(); }
  Scheduler& scheduler() { return scheduler_; }
  Supervisor& supervisor() { return supervisor_; }

  bool is_known_culprit(uint64_t fingerprint, Time now) const {
    return triage_.is_known_culprit(fingerprint, now);
  }

  std::vector<SequenceSpec> evacuate() {
    std::vector<SequenceSpec> specs;
    const auto may_move = [&](const Sequence& sequence) {
      return sequence.rows_in_flight == 0 && !triage_.search().is_suspect(sequence.id()) &&
             !(sequence.scored > 0 && sequence.owes_scores());
    };
    for (SequenceId id : select(may_move)) {
      Sequence& sequence = *roster().find(id);
      if (!sequence.owes_scores()) sequence.spec.sampling.prompt_logprobs = kNoLogprobs;
      specs.push_back(roster().remove(sequence));
    }
    return specs;
  }

  void on_ready(Time now, const WorkersReady& ready) {
    if (!supervisor_.is_loading()) return;
    supervisor_.on_ready(now);
    scheduler_.on_ready(supervisor_.epoch(), ready);
  }

  void on_result(Time now, protocol::StepResult result) {
    if (!supervisor_.is_ready() || result.epoch != supervisor_.epoch()) return;
    tiers().set_time(now);
    const Result<Scheduler::Outcome> outcome = scheduler_.commit(std::move(result));
    if (!outcome) {
      on_fault(now, {.cause = FaultCause::kBadMessage, .detail = outcome.error().message});
      return;
    }
    supervisor_.on_answer(now);
    if (outcome->was_probe) on_probe_passed(now);
    if (outcome->committed) {
      triage_.on_commit(now, outcome->tokens, outcome->advanced, outcome->left);
      supervisor_.on_working(now);
    }
  }

  void on_fault(Time now, protocol::Fault fault, bool from_outside = false) {
    if (!supervisor_.is_loading() && !supervisor_.is_ready()) return;
    const FaultCause cause = fault.cause;
    last_fault_ = fault;
    event::FaultSeen seen{.fault = std::move(fault),
                          .epoch = supervisor_.epoch(),
                          .recent_steps = scheduler_.recent_steps()};
    const FatalWork work = fatal_work(seen.fault);
    for (const Suspect& suspect : work.suspects) seen.in_flight.push_back(suspect.id);

    Triage::Response response =
        triage_.on_fault(now, from_outside ? FaultCause::kKilled : cause, work);
    seen.response = std::move(response.description);
    events_.emplace_back(std::move(seen));
    supervisor_.restart(now, cause);
    if (supervisor_.cannot_start()) triage_.search().clear();

    if (!from_outside && may_come_from_a_step(cause)) tiers().suspect_copies();
    scheduler_.abandon_steps();
    if (response.turn_off_drafts) scheduler_.speculator().turn_off();
    if (response.forget_kv) {
      scheduler_.forget_kv();
      tiers().withdraw_from_disk();
    }
    if (response.forget_kv_of) scheduler_.forget_kv_of(*response.forget_kv_of);
  }

  std::vector<Event> advance(Time now, Laggard laggard) {
    now_ = now;
    tiers().set_time(now);
    if (const auto silence = supervisor_.hung_for(now, !scheduler_.in_flight().empty())) {
      on_fault(now, hang_of(laggard, *silence), laggard.frozen);
    }
    if (supervisor_.recovery_is_overdue(now)) give_up(now);
    supervisor_.start_if_due(now);

    // Plans go first, so that the workers compute while the caller streams.
    std::vector<Event> events;
    while (auto plan = next_plan(now)) {
      if (scheduler_.in_flight().size() == 1) supervisor_.on_work_begun(now);
      events.emplace_back(event::SendPlan{std::move(*plan)});
    }
    std::ranges::move(take_events(), std::back_inserter(events));
    return events;
  }

  std::vector<Event> take_events() { return std::exchange(events_, {}); }

  ReplicaStats stats() const {
    const Roster& roster = scheduler_.roster();
    ReplicaStats stats = totals_;
    stats.phase = supervisor_.phase();
    stats.phase_began = supervisor_.phase_began();
    stats.epoch = supervisor_.epoch();
    stats.running = static_cast<int32_t>(roster.running().size());
    stats.waiting = static_cast<int32_t>(roster.all().size()) - stats.running;
    stats.blocks = kv().blocks();
    stats.blocks_in_use = kv().blocks() - kv().free_blocks();
    stats.step_token_limit = triage_.shedder().token_limit();
    stats.features_off = !triage_.shedder().features();
    stats.degraded = triage_.shedder().degraded();
    stats.tiers = kv().tiers().stats();
    stats.swapped = kv().swapped_sequences();
    stats.drafts_off = scheduler_.speculator().is_off();
    return stats;
  }

 private:
  std::optional<protocol::StepPlan> next_plan(Time now) {
    if (!supervisor_.is_ready()) return std::nullopt;
    if (!scheduler_.in_flight().empty()) {
      // A fault must point at one probe, or at one cohort.
      if (!scheduler_.takes_another_step() || scheduler_.in_flight().back().is_probe ||
          triage_.search().quarantines()) {
        return std::nullopt;
      }
      return plan_work();
    }

    const bool features = triage_.shedder().features();
    if (const auto tokens = triage_.probe_due()) return scheduler_.plan_probe(*tokens, features);
    if (auto plan = plan_work()) return plan;
    if (supervisor_.phase() == Phase::kRecovering && !supervisor_.has_answered()) {
      return scheduler_.plan_probe(1, features);
    }
    supervisor_.on_working(now);
    if (tiers().wants_step() || supervisor_.idle_probe_is_due(now)) return scheduler_.plan_empty();
    return std::nullopt;
  }

  std::optional<protocol::StepPlan> plan_work() {
    CulpritSearch& search = triage_.search();
    for (Cohort cohort : search.turns()) {
      const auto includes = [&](SequenceId id) { return search.cohort_of(id) == cohort; };
      auto plan = scheduler_.plan({.token_limit = triage_.shedder().token_limit(),
                                   .features = triage_.shedder().features(),
                                   .quarantine = cohort != kHealthy,
                                   .includes = includes});
      if (!plan) continue;
      search.on_turn(cohort);
      return plan;
    }
    return std::nullopt;
  }

  FatalWork fatal_work(const protocol::Fault& fault) {
    FatalWork work;
    std::set<SequenceId> seen;
    for (const PlannedStep& step : scheduler_.in_flight()) {
      work.was_probe |= step.is_probe;
      work.was_drafting |= step.drafting_rank && fault.rank >= *step.drafting_rank;
      if (step.tokens() > work.tokens) {
        work.tokens = step.tokens();
        work.can_shrink = step.rows.size() > 1 || (work.tokens > 1 && !step.rows[0].indivisible);
      }
      for (const PlannedRow& row : step.rows) {
        if (!row.sequence || !seen.insert(*row.sequence).second) continue;
        work.suspects.push_back({.id = *row.sequence,
                                 .fingerprint = row.fingerprint,
                                 .in_prompt = row.shape.first < row.shape.prompt_length,
                                 .indivisible = row.indivisible,
                                 .has_left = roster().find(*row.sequence) == nullptr});
      }
    }
    return work;
  }

  void on_probe_passed(Time now) {
    const Triage::ProbeOutcome outcome = triage_.on_probe_passed(now);
    if (outcome.search_goes_on) supervisor_.extend_recovery(now);
    if (!outcome.culprit) return;
    ++totals_.culprits;
    fail(select([&](const Sequence& s) { return s.spec.fingerprint == *outcome.culprit; }),
         culprit_error());
  }

  void give_up(Time now) {
    failure_ = make_error(
        ErrorKind::kUnavailable, "The model's workers did not {} within {:g} s{}.",
        supervisor_.phase() == Phase::kStarting ? "start" : "recover",
        to_seconds(config_.recovery_timeout),
        last_fault_
            ? fmt::format(" (last fault: {}, {})", name_of(last_fault_->cause), last_fault_->detail)
            : "");
    supervisor_.give_up(now);
    scheduler_.abandon_steps();
    fail(select([](const Sequence&) { return true; }), *failure_);
    events_.emplace_back(event::GaveUp{*failure_});
  }

  std::vector<SequenceId> select(FunctionRef<bool(const Sequence&)> chosen) {
    std::vector<SequenceId> ids;
    for (const auto& [id, sequence] : roster().all()) {
      if (chosen(sequence)) ids.push_back(id);
    }
    return ids;
  }

  void fail(const std::vector<SequenceId>& ids, const Error& error) {
    for (SequenceId id : ids) {
      triage_.search().forget(id);
      scheduler_.fail(id, error);
    }
  }

  const ReplicaConfig config_;
  ReplicaStats totals_;
  std::vector<Event> events_;
  Scheduler scheduler_{config_, totals_, events_};
  Supervisor supervisor_{config_, events_};
  Triage triage_{config_.max_num_batched_tokens, config_.max_num_seqs};
  Time now_;
  std::optional<protocol::Fault> last_fault_;
  std::optional<Error> failure_;
};

Replica::Replica(const ReplicaConfig& config) : machine_(std::make_unique<Machine>(config)) {}
Replica::Replica(Replica&&) noexcept = default;
Replica& Replica::operator=(Replica&&) noexcept = default;
Replica::~Replica() = default;

void Replica::add(SequenceSpec spec) { machine_->add(std::move(spec)); }
void Replica::remove(SequenceId id) { machine_->remove(id); }

void Replica::set_mask(SequenceId id, TokenMask mask, std::vector<TokenMask> after_guesses) {
  Sequence* sequence = machine_->roster().find(id);
  if (sequence == nullptr) return;
  sequence->mask = std::move(mask);
  sequence->guesses.masks = std::move(after_guesses);
}

void Replica::set_paused(SequenceId id, bool paused) {
  Roster& roster = machine_->roster();
  if (Sequence* sequence = roster.find(id)) roster.set_paused(*sequence, paused);
}

bool Replica::is_known_culprit(uint64_t fingerprint, Time now) const {
  return machine_->is_known_culprit(fingerprint, now);
}

int32_t Replica::cached_prefix(const SequenceSpec& spec) const {
  return machine_->kv().seen_prefix(spec);
}

std::vector<SequenceSpec> Replica::evacuate() { return machine_->evacuate(); }

void Replica::on_ready(Time now, const WorkersReady& ready) { machine_->on_ready(now, ready); }

void Replica::on_result(Time now, protocol::StepResult result) {
  machine_->on_result(now, std::move(result));
}

void Replica::on_drafting(protocol::StepId step, int32_t rank) {
  machine_->scheduler().on_drafting(step, rank);
}

void Replica::on_progress(Time now) { machine_->supervisor().on_progress(now); }

void Replica::on_fault(Time now, protocol::Fault fault) {
  machine_->on_fault(now, std::move(fault));
}

void Replica::on_stopped(Time now) { machine_->supervisor().on_stopped(now); }

void Replica::extend_recovery(Time now) { machine_->supervisor().extend_recovery(now); }

void Replica::save_cache() { machine_->tiers().save_all(); }

bool Replica::is_saving_cache() const {
  return machine_->tiers().is_saving() && machine_->supervisor().phase() != Phase::kFailed;
}

std::vector<Event> Replica::take_events() { return machine_->take_events(); }

std::vector<Event> Replica::advance(Time now, Laggard laggard) {
  return machine_->advance(now, laggard);
}

ReplicaStats Replica::stats() const { return machine_->stats(); }

std::vector<SequenceAccount> Replica::accounts() const {
  std::vector<SequenceAccount> accounts;
  for (const auto& [id, sequence] : machine_->roster().all()) {
    accounts.push_back({.id = id,
                        .running = sequence.slot.has_value(),
                        .restoring = sequence.is_restoring(),
                        .length = sequence.length(),
                        .computed = sequence.computed,
                        .blocks = sequence.holdings.blocks,
                        .needs = machine_->kv().blocks_for(sequence),
                        .bytes = bytes_of(sequence)});
  }
  return accounts;
}

}  // namespace relight::core
