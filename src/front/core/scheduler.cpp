#include "front/core/scheduler.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "front/core/commit.h"
#include "front/core/fairness/admitter.h"
#include "front/core/planner.h"

namespace relight::core {
namespace {

constexpr size_t kRememberedSteps = 8;

StepShape shape_of(const PlannedStep& step, bool acknowledged) {
  StepShape shape{.id = step.id, .acknowledged = acknowledged, .allow_graphs = step.allow_graphs};
  shape.feeds_head = step.feeds_head;
  for (const PlannedRow& row : step.rows) {
    shape.rows.push_back(row.shape);
    shape.rows.back().blocks = row.blocks.copy();
  }
  return shape;
}

}  // namespace

Scheduler::Scheduler(const ReplicaConfig& config, ReplicaStats& totals, std::vector<Event>& events)
    : config_(config),
      totals_(totals),
      events_(events),
      kv_(config),
      roster_(config, kv_, totals),
      probe_token_(config.vocabulary / 2) {}

void Scheduler::add(SequenceSpec spec) {
  const SequenceId id = spec.id;
  probe_output_ = spec.output;
  roster_.add(std::move(spec));
  if (auto error = why_it_cannot_run(*roster_.find(id))) fail(id, std::move(*error));
}

void Scheduler::fail(SequenceId id, Error error) {
  roster_.remove(*roster_.find(id));
  events_.emplace_back(event::Failed{.id = id, .error = std::move(error)});
}

// Such a sequence would hold up the queue for ever.
std::optional<Error> Scheduler::why_it_cannot_run(const Sequence& sequence) const {
  const int32_t length = sequence.length();
  if (length == 0) return invalid_request("prompt", "The prompt has no tokens.");
  if (sequence.spec.indivisible && length > config_.max_num_batched_tokens) {
    return invalid_request("prompt",
                           "The input has {} tokens and must run in one step, which holds {}. "
                           "Shorten it, or raise --max-num-batched-tokens.",
                           length, config_.max_num_batched_tokens);
  }
  const int32_t positions = sequence.samples() ? sequence.spec.max_length - 1 : length;
  if (workers_ && (positions > workers_->max_model_len || !kv_.can_hold(sequence, positions))) {
    return invalid_request("prompt",
                           "The request needs {} tokens of context, more than this server has "
                           "room for. Shorten it, or ask for fewer tokens.",
                           positions);
  }
  return std::nullopt;
}

void Scheduler::fail_what_cannot_run() {
  for (auto next = roster_.all().begin(); next != roster_.all().end();) {
    const Sequence& sequence = next++->second;
    if (auto error = why_it_cannot_run(sequence)) fail(sequence.id(), std::move(*error));
  }
}

void Scheduler::on_ready(protocol::Epoch epoch, const WorkersReady& workers) {
  epoch_ = epoch;
  if (!std::exchange(workers_, workers)) {
    kv_.open(workers);
    workers_->inventory = {};
    fail_what_cannot_run();
  } else if (!workers.kv_survived) {
    forget_kv();
  }
}

bool Scheduler::takes_another_step() const {
  return std::ssize(in_flight_) <
         std::max(config_.pipeline_stages, workers_->overlaps_steps ? 2 : 1);
}

std::optional<protocol::StepPlan> Scheduler::plan(const StepPolicy& policy) {
  StepBuilder builder = begin_step(policy.features);
  Planner({config_, kv_, roster_, totals_, events_, gallery_, speculator_}, policy,
          !in_flight_.empty())
      .fill(builder);
  if (builder.empty()) return std::nullopt;
  builder.plan.feeds_head = builder.step.feeds_head = speculator_.feeds_head();
  return launch(std::move(builder));
}

protocol::StepPlan Scheduler::plan_probe(int32_t tokens, bool allow_graphs) {
  StepBuilder builder = begin_step(allow_graphs);
  builder.step.is_probe = true;
  if (!probe_output_) return launch(std::move(builder));

  // The new workers know no slot yet, so any will do. The blocks go back at once, since nothing
  // else is planned until the probe is over.
  Sequence probe{.spec = {.tokens = std::vector(tokens, probe_token_),
                          .prompt_length = tokens,
                          .max_length = tokens + 1,
                          .output = *probe_output_},
                 .slot = 0};
  while (!kv_.grow(probe, tokens)) roster_.preempt(*roster_.running().back());
  builder.add_row(probe, tokens);
  builder.step.rows.back().sequence.reset();
  kv_.release(kv_.take_back(probe, 0));
  return launch(std::move(builder));
}

protocol::StepPlan Scheduler::plan_empty() { return launch(begin_step(true)); }

StepBuilder Scheduler::begin_step(bool allow_graphs) {
  return {kv_, epoch_, next_step_, allow_graphs};
}

protocol::StepPlan Scheduler::launch(StepBuilder builder) {
  builder.plan.cache = tiers().take_orders(next_step_++);
  builder.plan.cache.lingers &= builder.empty();
  builder.plan.forgotten_views = gallery_.take_evicted();
  in_flight_.push_back(std::move(builder.step));
  return std::move(builder.plan);
}

void Scheduler::on_drafting(protocol::StepId step, int32_t rank) {
  const auto found = std::ranges::find(in_flight_, step, &PlannedStep::id);
  if (found != in_flight_.end()) found->drafting_rank = rank;
}

Result<Scheduler::Outcome> Scheduler::commit(protocol::StepResult result) {
  if (in_flight_.empty()) return make_error(ErrorKind::kInternal, "a result came with no plan");
  TRY(check_result(config_, in_flight_.front(), result));
  PlannedStep step = std::move(in_flight_.front());
  in_flight_.pop_front();

  follow_restores(tiers().on_report(step.id, result.copies));
  roster_.on_step_over(step.id);
  speculator_.on_step(result);
  if (!result.damaged_blocks.empty()) recompute_from_damage(result.damaged_blocks);
  Outcome outcome{.tokens = step.tokens(), .was_probe = step.is_probe};
  for (size_t i = 0; i < step.rows.size(); ++i) {
    commit(step.rows[i], std::move(result.rows[i]), outcome);
  }
  retire(std::move(step));
  return outcome;
}

void Scheduler::commit(const PlannedRow& row, protocol::RowResult result, Outcome& outcome) {
  Sequence* sequence = row.sequence ? roster_.find(*row.sequence) : nullptr;
  if (sequence == nullptr) return;
  const SequenceId id = sequence->id();
  --sequence->rows_in_flight;
  if (sequence->stale) {
    sequence->stale = sequence->rows_in_flight > 0;
    return;
  }
  outcome.committed = true;
  if (!result.finite) {
    kv_.unpublish(*sequence);
    fail(id, make_error(ErrorKind::kInternal,
                        "The model's output for this request is not finite. If this recurs, serve "
                        "it with a wider --dtype."));
    outcome.left.push_back(id);
    return;
  }

  if (row.shape.drafts > 0) {
    ++totals_.drafts;
    totals_.draft_tokens += row.shape.drafts;
    totals_.accepted_draft_tokens += result.tokens.size() - 1;
  }
  const int32_t frontier = sequence->frontier;
  const Looked looked = sequence->looked;
  std::vector<Token> proposals = std::move(result.proposals);
  event::Output output = commit_row(*sequence, row, std::move(result));
  if (output.finish) {
    speculator_.on_finished(*sequence);
  } else {
    speculator_.on_commit(*sequence, row, std::ssize(output.tokens), std::move(proposals));
    if (sequence->spec.needs_masks) output.guesses = sequence->guesses.tokens;
  }
  if (sequence->frontier > frontier || sequence->looked > looked) outcome.advanced.push_back(id);
  if (row.shape.count > 0) probe_token_ = sequence->spec.tokens[row.shape.first];
  kv_.on_commit(*sequence, row.shape.first + row.shape.count);

  if (output.finish) {
    roster_.remove(*sequence);
    outcome.left.push_back(id);
  }
  if (output.finish || !output.tokens.empty() || !output.prompt_scores.empty()) {
    events_.emplace_back(std::move(output));
  }
}

// One whose prefix did not all come is admitted again, with what did.
void Scheduler::follow_restores(std::vector<Entry> lost) {
  if (std::ranges::none_of(roster_.running(), &Sequence::is_restoring)) return;
  std::ranges::sort(lost);
  for (Sequence* sequence : std::vector(roster_.running())) {
    if (!sequence->is_restoring()) continue;
    const KvCache::Restoring outcome = kv_.follow_restore(*sequence, lost);
    if (outcome == KvCache::Restoring::kFailed) roster_.requeue(*sequence);
    if (outcome == KvCache::Restoring::kDone) {
      announce({config_, kv_, roster_, totals_, events_, gallery_, speculator_}, *sequence);
    }
  }
}

void Scheduler::recompute_from_damage(const std::vector<protocol::BlockId>& damaged) {
  totals_.damaged_blocks += damaged.size();
  const std::unordered_set<Entry> condemned = kv_.condemn(damaged);
  for (Sequence* sequence : std::vector(roster_.running())) {
    const std::optional<int32_t> lines = kv_.lines_unharmed(*sequence, condemned);
    if (!lines) continue;
    const int32_t planned = sequence->planned;
    if (kv_.shape().only_grows() && !sequence->is_restoring()) {
      roster_.roll_back(*sequence, *lines);
      totals_.recomputed_tokens += planned - sequence->planned;
    } else {
      // It goes on from the last place at which the cache has a state and whole windows.
      roster_.requeue(*sequence);
      totals_.recomputed_tokens += std::max(planned - kv_.usable_prefix(*sequence), 0);
    }
  }
}

void Scheduler::retire(PlannedStep step) {
  if (step.rows.empty()) return;
  if (acknowledged_.size() == kRememberedSteps) acknowledged_.pop_front();
  acknowledged_.push_back(std::move(step));
}

std::vector<StepShape> Scheduler::recent_steps() const {
  std::vector<StepShape> shapes;
  shapes.reserve(acknowledged_.size() + in_flight_.size());
  for (const PlannedStep& step : acknowledged_) shapes.push_back(shape_of(step, true));
  for (const PlannedStep& step : in_flight_) shapes.push_back(shape_of(step, false));
  return shapes;
}

void Scheduler::abandon_steps() {
  for (const PlannedStep& step : in_flight_) {
    for (const PlannedRow& row : step.rows) {
      Sequence* sequence = row.sequence ? roster_.find(*row.sequence) : nullptr;
      if (sequence == nullptr) continue;
      totals_.recomputed_tokens += sequence->planned - sequence->computed;
      sequence->planned = sequence->computed;
      sequence->rows_in_flight = 0;
      sequence->stale = false;
      kv_.on_abandon(*sequence);
    }
  }
  follow_restores(tiers().abandon());
  for (Sequence* sequence : roster_.running()) {
    sequence->told.reset();
    // No checksum will vouch for what the draft had read ahead.
    sequence->holdings.draft.hoped = sequence->holdings.draft.stored;
  }
  in_flight_.clear();
  acknowledged_.clear();
  gallery_.on_workers_lost();
  // The dying workers may still write to these blocks, but none is planned until they are reaped.
  roster_.on_step_over(next_step_ - 1);
  kv_.distrust_all();
}

void Scheduler::forget_kv() {
  while (!roster_.running().empty()) forget_kv_of(roster_.running().back()->id());
  kv_.unpublish_all();
}

void Scheduler::forget_kv_of(SequenceId id) {
  Sequence* sequence = roster_.find(id);
  if (sequence == nullptr || !sequence->slot) return;
  totals_.recomputed_tokens += sequence->computed;
  kv_.unpublish(*sequence);
  roster_.requeue(*sequence);
}

}  // namespace relight::core
