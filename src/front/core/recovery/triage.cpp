#include "front/core/recovery/triage.h"

#include <fmt/core.h>

#include <utility>

namespace relight::core {
namespace {

using protocol::FaultCause;

constexpr Duration kCulpritMemory = std::chrono::minutes(10);
// One more than it takes to convict a request that runs by itself.
constexpr int32_t kFaultsToForgetKv = 4;

}  // namespace

bool may_come_from_a_step(FaultCause cause) {
  return cause != FaultCause::kKilled && cause != FaultCause::kKeeperLost &&
         cause != FaultCause::kDeviceMemory;
}

// Bisecting n suspects that are all guilty takes under 4n faults, and halving a step under 32.
Triage::Triage(int32_t max_step_tokens, int32_t max_suspects)
    : longest_search_(4 * max_suspects + 32), shedder_(max_step_tokens) {}

Triage::Response Triage::on_fault(Time now, FaultCause cause, const FatalWork& work) {
  doubts_device_ = !std::exchange(committed_, false);
  if (!may_come_from_a_step(cause) || work.tokens == 0) return {"restarting"};
  if (work.was_probe) return on_probe_failed(now, work.tokens);
  if (work.was_drafting && cause != FaultCause::kBadMessage) return on_draft_failed(now);
  if (work.suspects.empty()) return {"restarting"};

  narrowed_ = faults_since_commit_ < longest_search_;
  Response response = on_work_failed(now, cause, work);
  // Checksums find what changed after it was stored, but not what was stored wrong.
  response.forget_kv = ++faults_since_commit_ == kFaultsToForgetKv;
  return response;
}

Triage::Response Triage::on_work_failed(Time now, FaultCause cause, const FatalWork& work) {
  if (shedder_.undo_growth(now, work.tokens)) return describe_shedding();
  if (work.can_shrink && (cause == FaultCause::kOutOfMemory || shedder_.unproven())) {
    shedder_.shed(now, work.tokens);
    return describe_shedding();
  }

  const CulpritSearch::Finding finding = search_.on_fault(work.suspects, work.tokens);
  accusation_ = finding.accusation;
  if (accusation_) return {"probing, since one request has failed alone twice"};
  if (finding.killed_alone) {
    return {.description = "retrying one request alone", .forget_kv_of = finding.killed_alone};
  }
  return {finding.repeated ? "bisecting" : "retrying"};
}

// No request needs the draft, so none is suspected, even if its tokens were the cause.
Triage::Response Triage::on_draft_failed(Time now) {
  narrowed_ = true;
  const std::optional<Time> earlier = std::exchange(draft_failed_at_, now);
  if (!earlier || now - *earlier >= kCulpritMemory) return {"retrying, and watching the draft"};
  return {.description = "turning the draft off, since it has failed twice",
          .turn_off_drafts = true};
}

Triage::Response Triage::on_probe_failed(Time now, int32_t tokens) {
  shedder_.shed(now, tokens);
  if (accusation_ && accusation_->indivisible && tokens > 1) {
    // Smaller steps cannot save it, so it is at fault unless nothing works.
    accusation_->tokens = 1;
    return describe_shedding();
  }
  accusation_.reset();
  search_.clear();
  if (tokens > 1) return describe_shedding();
  narrowed_ = false;
  return {.description = "blaming the device, since the smallest probe failed", .forget_kv = true};
}

Triage::Response Triage::describe_shedding() const {
  return {fmt::format("limiting steps to {} tokens{}", shedder_.token_limit(),
                      shedder_.features() ? "" : ", without graphs, speculation or prefix reuse")};
}

std::optional<int32_t> Triage::probe_due() const {
  if (accusation_) return accusation_->tokens;
  return doubts_device_ ? std::optional(1) : std::nullopt;
}

Triage::ProbeOutcome Triage::on_probe_passed(Time now) {
  doubts_device_ = false;
  ProbeOutcome outcome{.search_goes_on = std::exchange(narrowed_, false)};
  if (const auto accusation = std::exchange(accusation_, std::nullopt)) {
    std::erase_if(convicted_at_, [&](auto& entry) { return now - entry.second >= kCulpritMemory; });
    convicted_at_[accusation->fingerprint] = now;
    faults_since_commit_ = 0;
    outcome.culprit = accusation->fingerprint;
  }
  return outcome;
}

void Triage::on_commit(Time now, int32_t step_tokens, const std::vector<SequenceId>& advanced,
                       const std::vector<SequenceId>& finished) {
  committed_ = true;
  narrowed_ = false;
  faults_since_commit_ = 0;
  shedder_.on_commit(now, step_tokens, !advanced.empty());

  const auto shed_if = [&](std::optional<int32_t> fatal_tokens) {
    // Several splits may end in the same finding, and the first has been acted on.
    if (fatal_tokens && *fatal_tokens <= shedder_.token_limit()) shedder_.shed(now, *fatal_tokens);
  };
  for (SequenceId id : advanced) shed_if(search_.on_advanced(id));
  for (SequenceId id : finished) shed_if(search_.on_finished(id));
}

bool Triage::is_known_culprit(uint64_t fingerprint, Time now) const {
  const auto found = convicted_at_.find(fingerprint);
  return found != convicted_at_.end() && now - found->second < kCulpritMemory;
}

}  // namespace relight::core
