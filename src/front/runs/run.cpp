#include "front/runs/run.h"

#include <algorithm>
#include <chrono>

namespace relight::engine {
namespace {

// So that most tokens need not take the budget's lock.
constexpr int64_t kChargeStep = 2048;

std::optional<Time> earlier(std::optional<Time> a, std::optional<Time> b) {
  if (a && b) return std::min(*a, *b);
  return a ? a : b;
}

}  // namespace

Run::Run(Job job, const Workshop& workshop, std::function<void()> wake)
    : job_(std::move(job)),
      workshop_(workshop),
      wake_(std::move(wake)),
      computed_(job_.prompts.size()),
      timeline_{.max_tokens = job_.prompts.front().max_tokens, .arrived = job_.arrived} {
  for (const JobPrompt& prompt : job_.prompts) timeline_.prompt_tokens += std::ssize(prompt.tokens);
  if (job_.resumption) {
    standing_ = job_.resumption->standing;
    if (standing_) faults_ = standing_->faults;
    return;
  }
  Tenant& tenant = job_.account->tenant();
  ++tenant.totals.requests;
  tenant.totals.prompt_tokens += timeline_.prompt_tokens;
  tenant.spend(std::chrono::steady_clock::now(), timeline_.prompt_tokens);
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
  while (!paused_ && std::ssize(lanes_) < job_.most_lanes && start_next_lane()) {
  }
  if (lanes_.empty() && followers_.empty() && next_prompt_ == std::ssize(job_.prompts)) finish();
}

bool Run::start_next_lane() {
  if (!followers_.empty()) {
    Followers& next = followers_.front();
    start_choice_of(next.prompt, next.next_choice);
    if (++next.next_choice == job_.n) followers_.pop_front();
    return true;
  }
  if (next_prompt_ == std::ssize(job_.prompts)) return false;
  const int32_t prompt = next_prompt_++;
  // A search is reported only at its end, so one that was cut short begins again.
  if (job_.use_beam_search && !has_finished_before(((prompt + 1) * job_.n) - 1)) {
    lanes_.push_back(start_beam_search(workshop_, *this, prompt));
    return true;
  }
  start_choice_of(prompt, 0);
  if (job_.n > 1 && !followers_wait(prompt)) followers_.push_back({.prompt = prompt});
  return true;
}

void Run::start_choice_of(int32_t prompt, int32_t choice) {
  const int32_t index = (prompt * job_.n) + choice;
  if (!has_finished_before(index)) {
    return lanes_.push_back(start_choice(workshop_, *this, prompt, choice));
  }
  timeline_.generated_tokens += std::ssize(job_.so_far(index)->tokens);
  on_prompt_computed(prompt, job_.so_far(index)->cached_tokens);
}

bool Run::has_finished_before(int32_t index) const {
  const ChoiceSoFar* so_far = job_.so_far(index);
  return so_far != nullptr && so_far->finished;
}

bool Run::followers_wait(int32_t prompt) const {
  return job_.n > 1 && !job_.use_beam_search &&
         job_.pattern.sampling.prompt_logprobs == kNoLogprobs &&
         std::ssize(job_.prompts[prompt].tokens) >= workshop_.shared_prompt_tokens;
}

void Run::on_prompt_computed(int32_t prompt, int64_t cached_tokens) {
  if (computed_[prompt]) return;
  computed_[prompt] = true;
  timeline_.cached_tokens += cached_tokens;
  job_.ticket->release_tokens(std::ssize(job_.prompts[prompt].tokens));
  if (followers_wait(prompt)) followers_.push_back({.prompt = prompt});
  wake_();
}

void Run::on_held(int64_t bytes) {
  held_bytes_ += bytes;
  Charge& charge = job_.reply_charge;
  if (held_bytes_ <= charge.bytes() || error_) return;
  const int64_t more = held_bytes_ - charge.bytes() + kChargeStep;
  // A stream is not cut short for what others hold: the KV cache bounds its sequences.
  if (job_.streamed && held_bytes_ <= job_.account->limit()) return charge.force(more);
  const Result<void> grown =
      charge.grow(more, job_.streamed ? "its unsent tokens" : "a reply that is not streamed");
  if (!grown) stop(Outcome::kError, grown.error());
}

void Run::on_fault(uint64_t number) { faults_ += std::exchange(last_fault_, number) != number; }

Standing Run::find_standing() const {
  if (standing_) return {standing_->queued, standing_->first_token, faults_};
  std::optional<Time> scheduled;
  std::optional<Time> first_output;
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    scheduled = earlier(scheduled, lane->timeline().scheduled);
    first_output = earlier(first_output, lane->timeline().first_output);
  }
  return {scheduled.value_or(job_.arrived) - job_.arrived,
          first_output.value_or(job_.arrived) - job_.arrived, faults_};
}

void Run::on_delta(Delta delta) {
  if (has_finished_before(delta.index)) return;
  if (const Standing now = find_standing(); now != standing_) delta.standing = standing_ = now;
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

void Run::write_receipt() const {
  Receipt& receipt = job_.account->receipt;
  receipt.outcome = "finished";
  if (error_) receipt.outcome = job_.mailbox->is_abandoned() ? "cancelled" : "failed";
  receipt.prompt_tokens = timeline_.prompt_tokens;
  receipt.cached_tokens = timeline_.cached_tokens;
  receipt.generated_tokens = timeline_.generated_tokens;
  receipt.queued = timeline_.scheduled.value_or(timeline_.ended) - timeline_.arrived;
  if (timeline_.first_output) receipt.first_token = *timeline_.first_output - timeline_.arrived;
  if (job_.resumption && job_.resumption->standing) {
    receipt.queued = standing_->queued;
    receipt.first_token = standing_->first_token;
  }
  receipt.faults_survived = faults_;
}

void Run::close() {
  write_receipt();
  job_.mailbox->keep(std::move(job_.prompt_charge));
  job_.mailbox->keep(std::move(job_.reply_charge));
  // In this order, a client that sends its next request at once finds room for it.
  job_.ticket.reset();
  job_.charge = {};
  job_.mailbox->put(error_ ? Update(*error_) : Update(Finished{}));
}

}  // namespace relight::engine
