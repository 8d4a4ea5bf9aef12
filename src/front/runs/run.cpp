#include "front/runs/run.h"

#include <algorithm>
#include <chrono>

namespace relight::engine {
namespace {

std::optional<Time> earlier(std::optional<Time> a, std::optional<Time> b) {
  if (a && b) return std::min(*a, *b);
  return a ? a : b;
}

}  // namespace

Run::Run(Job job, const Workshop& workshop, const RunLimits& limits, std::function<void()> wake)
    : job_(std::move(job)),
      workshop_(workshop),
      limits_(limits),
      wake_(std::move(wake)),
      computed_(job_.prompts.size()),
      timeline_{.max_tokens = job_.prompts.front().max_tokens, .arrived = job_.arrived} {
  for (const JobPrompt& prompt : job_.prompts) timeline_.prompt_tokens += std::ssize(prompt.tokens);
}

void Run::settle() {
  if (over_) return;
  if (job_.mailbox->is_abandoned()) {
    stop(Outcome::kAbort, make_error(ErrorKind::kUnavailable, "The client hung up."));
  }
  std::erase_if(lanes_, [&](const std::unique_ptr<Lane>& lane) {
    if (error_) lane->end(outcome_of_error_);
    if (lane->has_ended()) add_to_timeline(lane->timeline());
    return lane->has_ended();
  });
  if (error_) return finish();

  const bool reader_is_behind = job_.streamed && job_.mailbox->is_full();
  if (std::exchange(paused_, reader_is_behind) != reader_is_behind) {
    for (const std::unique_ptr<Lane>& lane : lanes_) lane->set_paused(paused_);
  }
  const int32_t most_lanes = std::max(limits_.lanes / (job_.use_beam_search ? job_.n : 1), 1);
  while (!paused_ && std::ssize(lanes_) < most_lanes && start_next_lane()) {
  }
  if (lanes_.empty() && followers_.empty() && next_prompt_ == std::ssize(job_.prompts)) finish();
}

bool Run::start_next_lane() {
  if (!followers_.empty()) {
    Followers& next = followers_.front();
    lanes_.push_back(start_choice(workshop_, *this, next.prompt, next.next_choice));
    if (++next.next_choice == job_.n) followers_.pop_front();
    return true;
  }
  if (next_prompt_ == std::ssize(job_.prompts)) return false;
  const int32_t prompt = next_prompt_++;
  if (job_.use_beam_search) {
    lanes_.push_back(start_beam_search(workshop_, *this, prompt));
    return true;
  }
  lanes_.push_back(start_choice(workshop_, *this, prompt, 0));
  if (job_.n > 1 && !followers_wait(prompt)) followers_.push_back({.prompt = prompt});
  return true;
}

bool Run::followers_wait(int32_t prompt) const {
  return job_.n > 1 && !job_.use_beam_search &&
         job_.pattern.sampling.prompt_logprobs == kNoLogprobs &&
         std::ssize(job_.prompts[prompt].tokens) >= limits_.shared_prompt_tokens;
}

void Run::on_prompt_computed(int32_t prompt) {
  if (computed_[prompt]) return;
  computed_[prompt] = true;
  job_.ticket->release_tokens(std::ssize(job_.prompts[prompt].tokens));
  if (followers_wait(prompt)) followers_.push_back({.prompt = prompt});
  wake_();
}

void Run::on_held(int64_t entries) {
  held_entries_ += entries;
  if (held_entries_ <= limits_.held_entries) return;
  stop(Outcome::kError, invalid_request("",
                                        "The unfinished choices hold more than {} tokens and "
                                        "logprobs. Stream the reply, or ask for less.",
                                        limits_.held_entries));
}

void Run::on_delta(Delta delta) {
  deltas_.push_back(std::move(delta));
  wake_();
}

void Run::stop(Outcome outcome, const Error& error) {
  if (error_ || over_) return;
  error_ = error;
  outcome_of_error_ = outcome;
  wake_();
}

bool Run::has_started() const {
  return timeline_.scheduled || std::ranges::any_of(lanes_, [](const std::unique_ptr<Lane>& lane) {
           return lane->timeline().scheduled.has_value();
         });
}

void Run::add_to_timeline(const Timeline& lane) {
  timeline_.replica = lane.replica;
  timeline_.generated_tokens += lane.generated_tokens;
  timeline_.scheduled = earlier(timeline_.scheduled, lane.scheduled);
  timeline_.first_output = earlier(timeline_.first_output, lane.first_output);
  timeline_.last_output = std::max(timeline_.last_output, lane.last_output);
  longest_lane_ = std::max(longest_lane_, lane.generated_tokens);
}

void Run::finish() {
  over_ = true;
  timeline_.ended = std::chrono::steady_clock::now();
  workshop_.metrics.on_request_ended(timeline_.replica, job_.n, longest_lane_);
}

void Run::close() {
  // In this order, a client that sends its next request at once finds room for it.
  job_.ticket.reset();
  job_.mailbox->put(error_ ? Update(*error_) : Update(Finished{}));
}

}  // namespace relight::engine
