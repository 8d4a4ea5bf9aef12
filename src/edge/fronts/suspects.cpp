#include "edge/fronts/suspects.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace relight::edge {
namespace {

constexpr int32_t kStrikesOfSuspect = 2;
constexpr int32_t kStrikesOfCulprit = 3;
// One that kills only after its trial is never alone, but all the others make progress meanwhile.
constexpr int32_t kLeadOfSlowCulprit = 5;

}  // namespace

std::optional<calls::CallId> Suspects::on_crash(std::span<const calls::CallId> held) {
  std::optional<calls::CallId> first;
  int32_t most = 0;
  int32_t second_most = 0;
  for (const calls::CallId id : held) {
    const int32_t strikes = ++strikes_[id];
    second_most = std::max(second_most, std::min(strikes, most));
    if (strikes > most) first = id;
    most = std::max(most, strikes);
  }
  const bool is_proven =
      held.size() == 1 ? most >= kStrikesOfCulprit : most - second_most >= kLeadOfSlowCulprit;
  if (!is_proven) return std::nullopt;
  strikes_.clear();
  return first;
}

void Suspects::on_front_lost() {
  on_trial_.clear();
  untried_.clear();
  for (const auto& [id, strikes] : strikes_) {
    if (strikes >= kStrikesOfSuspect) untried_.insert(id);
  }
}

void Suspects::clear(calls::CallId id) {
  strikes_.erase(id);
  untried_.erase(id);
  on_trial_.erase(id);
  slow_.erase(id);
}

void Suspects::advance(Time now) {
  if (now >= trial_ends_) slow_.merge(std::exchange(on_trial_, {}));
  if (!on_trial_.empty() || untried_.empty()) return;
  const auto suspicion = [this](calls::CallId id) {
    return std::pair(!slow_.contains(id), strikes_.at(id));
  };
  const auto most = suspicion(*std::ranges::max_element(untried_, {}, suspicion));
  std::vector<calls::CallId> likeliest;
  for (const calls::CallId id : untried_) {
    if (suspicion(id) == most) likeliest.push_back(id);
  }
  // The later half, since a culprit is usually a newcomer.
  for (size_t i = likeliest.size() / 2; i < likeliest.size(); ++i)
    on_trial_.insert(untried_.extract(likeliest[i]));
  trial_ends_ = now + patience_;
}

bool Suspects::may_send(calls::CallId id) const {
  return on_trial_.contains(id) || (on_trial_.empty() && untried_.empty());
}

}  // namespace relight::edge
