#include "front/core/planner.h"

#include <algorithm>
#include <utility>

#include "common/base/numeric.h"

namespace relight::core {
namespace {

// Admission looks past this many sequences that cannot start yet, however long the queue is.
constexpr int kMaxSkipped = 256;
// After this many steps, a sequence that waits for room for its adapter is no longer overtaken.
constexpr int32_t kAdapterPatience = 128;

}  // namespace

bool Planner::Adapters::fits(protocol::AdapterId adapter) const {
  if (adapter == protocol::kNoAdapter) return true;
  const bool is_new = std::ranges::find(ids_, adapter) == ids_.end();
  return std::ssize(ids_) + is_new <= std::max(limit_, 1);
}

void Planner::Adapters::add(protocol::AdapterId adapter) {
  if (adapter != protocol::kNoAdapter && std::ranges::find(ids_, adapter) == ids_.end()) {
    ids_.push_back(adapter);
  }
}

Planner::Planner(const Context& context, const StepPolicy& policy, bool steps_in_flight)
    : config_(context.config),
      kv_(context.kv),
      roster_(context.roster),
      totals_(context.totals),
      events_(context.events),
      policy_(policy),
      steps_in_flight_(steps_in_flight),
      tokens_left_(policy.token_limit),
      step_adapters_(config_.max_loras) {}

void Planner::fill(StepBuilder& step) {
  if (!make_room()) return;
  admit();
  add_decodes(step);
  add_prefills(step);
}

// A victim's blocks cannot be used while a step names them, so steps in flight drain first.
bool Planner::make_room() {
  const std::vector<Sequence*>& running = roster_.running();
  const auto has_room = [&](Sequence* s) { return s->paused || kv_.grow(*s, s->length()); };
  while (!std::ranges::all_of(running, has_room)) {
    if (roster_.preempt_paused()) continue;
    if (steps_in_flight_) return false;
    roster_.preempt(*running.back());
  }
  return true;
}

void Planner::admit() {
  if (roster_.waiting().empty()) return;
  int64_t backlog = 0;
  Adapters adapters(config_.max_loras);
  std::vector<Sequence*> prefilling;
  for (Sequence* sequence : roster_.running()) {
    if (sequence->paused) continue;
    adapters.add(sequence->spec.adapter);
    backlog += wanted(*sequence);
    if (sequence->computed < sequence->length() - 1 && policy_.includes(sequence->id())) {
      prefilling.push_back(sequence);
    }
  }

  bool adapters_closed = false;
  int skipped = 0;
  auto next = roster_.waiting().begin();
  while (next != roster_.waiting().end() && backlog < tokens_left_ && skipped < kMaxSkipped) {
    Sequence& sequence = **next++;
    const protocol::AdapterId adapter = sequence.spec.adapter;
    const auto computes_its_prefix = [&](Sequence* other) {
      return kv_.is_computing_for(*other, sequence);
    };
    if (!adapters.fits(adapter) || (adapters_closed && adapter != protocol::kNoAdapter)) {
      adapters_closed |= ++sequence.times_passed_over > kAdapterPatience;
      ++skipped;
    } else if (policy_.features && std::ranges::any_of(prefilling, computes_its_prefix)) {
      ++skipped;
    } else if (admit(sequence)) {
      adapters.add(adapter);
      backlog += wanted(sequence);
      prefilling.push_back(&sequence);
    } else {
      return;
    }
  }
}

bool Planner::admit(Sequence& sequence) {
  while (!roster_.admit(sequence, policy_.features)) {
    if (!roster_.preempt_paused()) return false;
  }
  if (!std::exchange(sequence.has_run, true)) {
    events_.emplace_back(event::Scheduled{.id = sequence.id(), .cached_tokens = sequence.computed});
    if (config_.prefix_caching) totals_.prefix_queries += sequence.length();
    totals_.prefix_hits += sequence.computed;
  }
  return true;
}

void Planner::add_decodes(StepBuilder& step) {
  // Each stage of a pipeline gets its share, or one step would take all and the others stand idle.
  auto rows_left = ceil_div(std::ssize(roster_.running()), config_.pipeline_stages);
  const int32_t drafts = draft_limit();
  for (Sequence* sequence : roster_.running()) {
    if (tokens_left_ == 0 || rows_left == 0) return;
    if (wanted(*sequence) != 1 || !step_adapters_.fits(sequence->spec.adapter)) continue;
    if (!kv_.grow(*sequence, sequence->planned + 1)) continue;
    add_row(step, *sequence, 1, draft(*sequence, drafts));
    --rows_left;
  }
}

void Planner::add_prefills(StepBuilder& step) {
  for (Sequence* sequence : roster_.running()) {
    if (tokens_left_ <= 0) return;
    const int32_t count = wanted(*sequence);
    if (count <= 1 || sequence->last_step == step.plan.id) continue;
    if (!step_adapters_.fits(sequence->spec.adapter)) continue;
    if (!sequence->spec.indivisible) {
      add_row(step, *sequence, std::min(count, tokens_left_));
    } else if (count <= tokens_left_ || step.empty()) {
      add_row(step, *sequence, count);  // Alone, it may pass a limit that recovery has lowered.
    }
  }
}

void Planner::add_row(StepBuilder& step, Sequence& sequence, int32_t count,
                      std::vector<Token> draft) {
  tokens_left_ -= count + static_cast<int32_t>(draft.size());
  step_adapters_.add(sequence.spec.adapter);
  step.add_row(sequence, count, std::move(draft));
}

int32_t Planner::wanted(const Sequence& sequence) const {
  if (sequence.paused || sequence.stale || !policy_.includes(sequence.id())) return 0;
  if (sequence.rows_in_flight > 0 && config_.pipeline_stages > 1) return 0;
  if (sequence.planned >= sequence.reach()) return can_follow_unread_token(sequence) ? 1 : 0;
  if (sequence.spec.indivisible) return sequence.length();

  // A suspect is recomputed up to where it stood, so that the row on trial keeps its shape.
  const bool retraces = policy_.quarantine && sequence.planned < sequence.frontier;
  const int32_t count = (retraces ? sequence.frontier : sequence.reach()) - sequence.planned;
  const int32_t most = config_.long_prefill_token_threshold;
  return most > 0 ? std::min(count, most) : count;
}

bool Planner::can_follow_unread_token(const Sequence& sequence) const {
  return sequence.planned == sequence.length() && sequence.samples() &&
         sequence.length() + 1 < sequence.spec.max_length && !sequence.spec.needs_masks &&
         !sequence.spec.sampling.needs_history() && draft_limit() == 0;
}

// For each row. Drafts are nearly free only while a step is bound by reading the weights.
int32_t Planner::draft_limit() const {
  if (!policy_.features || policy_.quarantine || roster_.running().empty()) return 0;
  const Speculation& speculation = config_.speculation;
  const int32_t share = std::min(speculation.max_step_tokens, policy_.token_limit) /
                        static_cast<int32_t>(roster_.running().size());
  return std::clamp(share - 1, 0, speculation.max_draft_tokens);
}

std::vector<Token> Planner::draft(Sequence& sequence, int32_t limit) {
  limit = std::min(limit, sequence.spec.max_length - sequence.length() - 1);
  if (limit <= 0 || !sequence.samples() || sequence.spec.needs_masks ||
      sequence.rows_in_flight > 0 || sequence.planned != sequence.length() - 1) {
    return {};
  }
  if (!sequence.drafter) {
    const Speculation& speculation = config_.speculation;
    sequence.drafter.emplace(make_ngram_drafter(speculation.min_ngram, speculation.max_ngram));
  }
  std::vector<Token> tokens = sequence.drafter->propose(sequence.spec.tokens, limit);
  if (!kv_.grow(sequence, sequence.length() + static_cast<int32_t>(tokens.size()))) return {};
  return tokens;
}

}  // namespace relight::core
