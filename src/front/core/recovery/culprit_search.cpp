#include "front/core/recovery/culprit_search.h"

#include <algorithm>
#include <set>
#include <utility>

namespace relight::core {
namespace {

// One good step proves little: a fault that depends on length may let each retry commit a token.
// But strikes that never lapsed would convict a long request of unrelated faults.
constexpr int32_t kStepsToAcquit = 8;
constexpr size_t kMaxPriors = 1024;

// Where to cut the sequences of several requests in two. A prompt is likelier to be at fault than
// a sequence that was decoding happily; failing that, each request stays whole.
size_t arrange_halves(std::vector<Suspect>& suspects) {
  const auto prompts = std::ranges::partition(suspects, [](auto& s) { return !s.in_prompt; });
  if (!prompts.empty() && prompts.size() < suspects.size()) return suspects.size() - prompts.size();

  std::ranges::sort(suspects, {}, &Suspect::fingerprint);
  const auto middle = std::ranges::equal_range(suspects, suspects[suspects.size() / 2].fingerprint,
                                               {}, &Suspect::fingerprint);
  return (middle.begin() == suspects.begin() ? middle.end() : middle.begin()) - suspects.begin();
}

}  // namespace

CulpritSearch::Finding CulpritSearch::on_fault(const std::vector<Suspect>& suspects,
                                               int32_t step_tokens) {
  healthy_turn_ = true;
  const auto has_strike = [&](const Suspect& suspect) {
    return is_suspect(suspect.id) || priors_.contains(suspect.fingerprint);
  };
  Finding finding{.repeated = std::ranges::any_of(suspects, has_strike)};
  if (finding.repeated && suspects.size() == 1) {
    finding.killed_alone = suspects[0].id;
    finding.accusation = on_lone_kill(suspects[0], step_tokens);
  }

  if (finding.repeated) {
    split(suspects, step_tokens);
  } else {
    for (const Suspect& suspect : suspects) cases_[suspect.id] = {suspect.fingerprint};
  }
  for (const Suspect& suspect : suspects) {
    if (suspect.has_left) on_cancelled(suspect.id);
  }
  return finding;
}

std::optional<Accusation> CulpritSearch::on_lone_kill(const Suspect& suspect, int32_t step_tokens) {
  const int32_t first = std::exchange(prior_of(suspect.fingerprint), step_tokens);
  if (first == 0) return std::nullopt;
  priors_.erase(suspect.fingerprint);
  return Accusation{.fingerprint = suspect.fingerprint,
                    .tokens = std::max(first, step_tokens),
                    .indivisible = suspect.indivisible};
}

int32_t& CulpritSearch::prior_of(uint64_t fingerprint) {
  if (priors_.size() == kMaxPriors && !priors_.contains(fingerprint))
    priors_.erase(priors_.begin());
  return priors_[fingerprint];
}

void CulpritSearch::split(std::vector<Suspect> suspects, int32_t step_tokens) {
  const SplitId id = next_id_++;
  splits_[id] = {.fatal_tokens = step_tokens, .open_cases = static_cast<int32_t>(suspects.size())};

  const uint64_t request = suspects[0].fingerprint;
  if (std::ranges::all_of(suspects, [&](auto& s) { return s.fingerprint == request; })) {
    for (const Suspect& suspect : suspects) quarantine({&suspect, 1}, id);
    return;
  }
  const size_t cut = arrange_halves(suspects);
  quarantine(std::span(suspects).first(cut), id);
  quarantine(std::span(suspects).subspan(cut), id);
}

void CulpritSearch::quarantine(std::span<const Suspect> suspects, SplitId split) {
  const Cohort cohort = next_id_++;
  for (const Suspect& suspect : suspects) {
    forget(suspect.id);
    cases_[suspect.id] = {.fingerprint = suspect.fingerprint, .cohort = cohort, .split = split};
  }
}

std::optional<int32_t> CulpritSearch::on_advanced(SequenceId id) {
  const auto found = cases_.find(id);
  if (found == cases_.end() || ++found->second.clean_steps < kStepsToAcquit) return std::nullopt;
  return on_finished(id);
}

std::optional<int32_t> CulpritSearch::on_finished(SequenceId id) {
  const auto closed = cases_.extract(id);
  if (!closed) return std::nullopt;
  priors_.erase(closed.mapped().fingerprint);
  const auto split = splits_.find(closed.mapped().split);
  if (split == splits_.end() || --split->second.open_cases > 0) return std::nullopt;
  return splits_.extract(split).mapped().fatal_tokens;
}

void CulpritSearch::on_cancelled(SequenceId id) {
  if (const auto found = cases_.find(id); found != cases_.end())
    prior_of(found->second.fingerprint);
  forget(id);
}

void CulpritSearch::on_arrival(SequenceId id, uint64_t fingerprint) {
  if (priors_.contains(fingerprint))
    cases_[id] = {.fingerprint = fingerprint, .cohort = next_id_++};
}

void CulpritSearch::forget(SequenceId id) {
  if (const auto closed = cases_.extract(id)) splits_.erase(closed.mapped().split);
}

void CulpritSearch::clear() {
  cases_.clear();
  splits_.clear();
  priors_.clear();
}

bool CulpritSearch::quarantines() const {
  return std::ranges::any_of(cases_, [](auto& entry) { return entry.second.cohort != kHealthy; });
}

Cohort CulpritSearch::cohort_of(SequenceId id) const {
  const auto found = cases_.find(id);
  return found == cases_.end() ? kHealthy : found->second.cohort;
}

std::vector<Cohort> CulpritSearch::turns() const {
  std::set<Cohort> cohorts;
  for (const auto& [id, open] : cases_) cohorts.insert(open.cohort);
  cohorts.erase(kHealthy);

  std::vector<Cohort> order(cohorts.begin(), cohorts.end());
  std::ranges::rotate(order, std::ranges::upper_bound(order, last_quarantined_));
  order.insert(healthy_turn_ ? order.begin() : order.end(), kHealthy);
  return order;
}

void CulpritSearch::on_turn(Cohort cohort) {
  healthy_turn_ = cohort != kHealthy;
  if (cohort != kHealthy) last_quarantined_ = cohort;
}

}  // namespace relight::core
