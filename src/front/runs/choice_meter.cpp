#include "front/runs/choice_meter.h"

#include <chrono>

namespace relight::engine {

ChoiceMeter::ChoiceMeter(Metrics& metrics, const Job& job, const JobPrompt& prompt)
    : metrics_(metrics),
      tenant_(job.account->tenant()),
      timeline_{.prompt_tokens = std::ssize(prompt.tokens),
                .max_tokens = prompt.max_tokens,
                .arrived = job.arrived} {}

void ChoiceMeter::on_scheduled(int32_t replica, int32_t cached_tokens) {
  if (timeline_.scheduled) return;
  timeline_.scheduled = std::chrono::steady_clock::now();
  timeline_.replica = replica;
  if (!is_resumed_) timeline_.cached_tokens = cached_tokens;
}

void ChoiceMeter::resume(const ChoiceSoFar& so_far) {
  is_resumed_ = true;
  timeline_.cached_tokens = so_far.cached_tokens;
  timeline_.generated_tokens = std::ssize(so_far.tokens);
}

void ChoiceMeter::on_output(int64_t tokens) {
  const Time now = std::chrono::steady_clock::now();
  if (timeline_.first_output) {
    metrics_.on_token_gap(timeline_.replica, now - timeline_.last_output);
  } else {
    timeline_.first_output = now;
    if (!is_resumed_) metrics_.on_first_output(timeline_);
  }
  timeline_.last_output = now;
  timeline_.generated_tokens += tokens;
  metrics_.on_tokens(timeline_.replica, tokens);
  tenant_.totals.generated_tokens += tokens;
  tenant_.spend(now, tokens);
}

void ChoiceMeter::end(Outcome outcome) {
  timeline_.ended = std::chrono::steady_clock::now();
  metrics_.on_choice_ended(timeline_, outcome);
}

}  // namespace relight::engine
