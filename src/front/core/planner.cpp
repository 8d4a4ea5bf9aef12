#include "front/core/planner.h"

#include <algorithm>
#include <utility>

#include "common/base/numeric.h"
#include "front/core/fairness/admitter.h"
#include "front/core/fairness/victims.h"

namespace relight::core {

Planner::Planner(const Context& context, const StepPolicy& policy, bool steps_in_flight)
    : context_(context),
      config_(context.config),
      kv_(context.kv),
      roster_(context.roster),
      policy_(policy),
      steps_in_flight_(steps_in_flight) {}

void Planner::fill(StepBuilder& step) {
  const auto wanted_by = [&](const Sequence& sequence) { return wanted(sequence); };
  if (!make_room() || !Admitter(context_, policy_, steps_in_flight_, wanted_by).admit()) return;

  viewing_.begin(roster_.running());
  context_.speculator.begin_step(policy_, roster_.running());
  std::vector<TokenRequest> requests = token_requests();
  share_tokens(requests, policy_.token_limit, roster_.parties());
  int32_t spare = policy_.token_limit;
  for (const TokenRequest& request : requests) spare -= request.granted;

  for (const TokenRequest& request : requests) {
    if (request.wanted != 1 || request.granted == 0) continue;
    RowDrafts drafts = context_.speculator.drafts_for(*request.sequence, spare);
    spare -= static_cast<int32_t>(drafts.guesses.size());
    step.add_row(*request.sequence, 1, std::move(drafts));
  }
  for (const TokenRequest& request : requests) {
    if (request.wanted == 1 || request.granted == 0) continue;
    if (request.positions > 0) {
      viewing_.add_row(step, *request.sequence, request.positions, request.granted);
    } else {
      step.add_row(*request.sequence, request.granted);
    }
  }
}

// A victim's blocks cannot be used while a step names them, so steps in flight drain first.
bool Planner::make_room() {
  const std::vector<Sequence*>& running = roster_.running();
  const auto has_room = [&](Sequence* s) { return s->paused || kv_.keep_up(*s); };
  while (!std::ranges::all_of(running, has_room)) {
    if (roster_.preempt_paused()) continue;
    if (steps_in_flight_) return false;
    roster_.parties().count_blocks(running);
    roster_.preempt(victim_of_growth(running, roster_.capacity()));
  }
  for (Sequence* sequence : running) {
    if (!sequence->paused) kv_.look_ahead(*sequence);
  }
  return true;
}

std::vector<TokenRequest> Planner::token_requests() {
  const AdapterSet adapters = choose_adapters();
  // Each stage of a pipeline gets its share, or one step would take all and the others stand idle.
  auto decodes_left = ceil_div(std::ssize(roster_.running()), config_.pipeline_stages);
  std::vector<TokenRequest> requests;
  for (Sequence* sequence : roster_.running()) {
    int32_t count = viewing_.must_wait(*sequence) ? 0 : wanted(*sequence);
    if (count == 0 || !adapters.fits(sequence->spec.adapter)) continue;
    count = kv_.provide(*sequence, count);
    if (count > 0 && Viewing::concerns(*sequence)) {
      requests.push_back(
          {.sequence = sequence, .wanted = viewing_.cost_of(*sequence, count), .positions = count});
      continue;
    }
    if (count == 0 || (count == 1 && decodes_left-- <= 0)) continue;
    requests.push_back({.sequence = sequence, .wanted = count});
  }
  return requests;
}

// If more are wanted than a step holds, they take turns.
AdapterSet Planner::choose_adapters() const {
  std::vector<const Sequence*> adapted;
  for (const Sequence* sequence : roster_.running()) {
    if (sequence->spec.adapter != protocol::kNoAdapter && wanted(*sequence) > 0 &&
        !viewing_.must_wait(*sequence)) {
      adapted.push_back(sequence);
    }
  }
  std::ranges::stable_sort(adapted, {}, &Sequence::last_step);
  AdapterSet adapters(config_.max_loras);
  for (const Sequence* sequence : adapted) {
    if (adapters.fits(sequence->spec.adapter)) adapters.add(sequence->spec.adapter);
  }
  return adapters;
}

int32_t Planner::wanted(const Sequence& sequence) const {
  if (sequence.paused || sequence.stale || !policy_.includes(sequence.id())) return 0;
  if (sequence.is_restoring()) return 0;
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
         !sequence.spec.sampling.needs_history() && context_.speculator.lets_run_ahead(sequence);
}

}  // namespace relight::core
