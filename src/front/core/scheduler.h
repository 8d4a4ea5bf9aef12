#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "common/base/result.h"
#include "front/core/cache/kv_cache.h"
#include "front/core/drafts/speculator.h"
#include "front/core/events.h"
#include "front/core/pictures/gallery.h"
#include "front/core/replica.h"
#include "front/core/roster.h"
#include "front/core/step.h"
#include "front/core/step_builder.h"

namespace relight::core {

// Turns sequences into steps and results into output, and keeps the queue of steps in flight. It
// knows how to undo what a fault interrupts, but not whom to blame or when to restart.
class Scheduler {
 public:
  // What an acknowledged step did.
  struct Outcome {
    int32_t tokens = 0;
    bool was_probe = false;
    bool committed = false;            // Some sequence's row was good.
    std::vector<SequenceId> advanced;  // Further than they had ever been.
    std::vector<SequenceId> left;
  };

  // News of sequences goes to `events`, and counts to `totals`.
  Scheduler(const ReplicaConfig& config, ReplicaStats& totals, std::vector<Event>& events);

  Roster& roster() { return roster_; }
  const Roster& roster() const { return roster_; }
  const KvCache& kv() const { return kv_; }
  Tiers& tiers() { return kv_.tiers(); }
  Speculator& speculator() { return speculator_; }
  const Speculator& speculator() const { return speculator_; }

  void add(SequenceSpec spec);
  void fail(SequenceId id, Error error);

  void on_ready(protocol::Epoch epoch, const WorkersReady& workers);

  const std::deque<PlannedStep>& in_flight() const { return in_flight_; }
  bool takes_another_step() const;
  std::optional<protocol::StepPlan> plan(const StepPolicy& policy);
  // One row of known-good tokens from position 0. It must be the first step of its epoch.
  protocol::StepPlan plan_probe(int32_t tokens, bool allow_graphs);
  protocol::StepPlan plan_empty();

  void on_drafting(protocol::StepId step, int32_t rank);
  // Nothing changes if the result does not fit the oldest step in flight.
  Result<Outcome> commit(protocol::StepResult result);

  // The latest steps, oldest first.
  std::vector<StepShape> recent_steps() const;
  // The workers are gone, and with them the steps in flight.
  void abandon_steps();
  // These two need there to be no step in flight.
  void forget_kv();
  void forget_kv_of(SequenceId id);

 private:
  std::optional<Error> why_it_cannot_run(const Sequence& sequence) const;
  void fail_what_cannot_run();
  StepBuilder begin_step(bool allow_graphs);
  protocol::StepPlan launch(StepBuilder builder);
  void follow_restores(std::vector<Entry> lost);
  void recompute_from_damage(const std::vector<protocol::BlockId>& damaged);
  void commit(const PlannedRow& row, protocol::RowResult result, Outcome& outcome);
  void retire(PlannedStep step);

  const ReplicaConfig& config_;
  ReplicaStats& totals_;
  std::vector<Event>& events_;
  KvCache kv_;
  Roster roster_;
  Gallery gallery_{config_};
  Speculator speculator_{config_, kv_};

  std::optional<WorkersReady> workers_;
  protocol::Epoch epoch_ = 0;
  protocol::StepId next_step_ = 1;
  std::deque<PlannedStep> in_flight_;
  std::deque<PlannedStep> acknowledged_;  // The latest of this epoch.

  // A probe imitates real work, since a model may be able to sample or to pool but not both.
  std::optional<protocol::OutputKind> probe_output_;
  Token probe_token_;
};

}  // namespace relight::core
