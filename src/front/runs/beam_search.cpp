#include "front/runs/beam_search.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <iterator>
#include <utility>

namespace relight::engine {

BeamSearch::BeamSearch(Options options) : options_(std::move(options)), open_(1) {}

void BeamSearch::extend(std::span<const std::vector<TokenLogprob>> likeliest) {
  struct Candidate {
    double logprob;
    size_t beam;
    int32_t index;
  };
  std::vector<Candidate> going_on;
  for (size_t beam = 0; beam < open_.size(); ++beam) {
    for (int32_t index = 0; index < std::ssize(likeliest[beam]); ++index) {
      const TokenLogprob& next = likeliest[beam][index];
      if (std::ranges::count(options_.stop_tokens, next.token) == 0) {
        going_on.push_back({open_[beam].logprob + next.logprob, beam, index});
      } else {
        ended_.push_back(grow(open_[beam], likeliest[beam], index));
        ended_.back().stopped = true;
      }
    }
  }
  std::ranges::stable_sort(going_on, std::greater(), &Candidate::logprob);
  going_on.resize(std::min<size_t>(going_on.size(), options_.width));

  std::vector<Beam> grown;
  grown.reserve(going_on.size());
  for (const Candidate& chosen : going_on) {
    grown.push_back(grow(open_[chosen.beam], likeliest[chosen.beam], chosen.index));
  }
  open_ = std::move(grown);
  if (!open_.empty() && std::ssize(open_.front().tokens) >= options_.max_tokens) {
    std::ranges::move(open_, std::back_inserter(ended_));
    open_.clear();
  }
  std::ranges::stable_sort(ended_, std::greater(), [&](const Beam& beam) { return score(beam); });
  ended_.resize(std::min<size_t>(ended_.size(), options_.width));
}

BeamSearch::Beam BeamSearch::grow(const Beam& beam, const std::vector<TokenLogprob>& likeliest,
                                  int32_t index) const {
  const auto kept = std::clamp<int64_t>(options_.logprobs, 0, std::ssize(likeliest));
  Beam grown = beam;
  grown.tokens.push_back({.token = likeliest[index].token,
                          .logprob = likeliest[index].logprob,
                          .rank = index + 1,
                          .top = {likeliest.begin(), likeliest.begin() + kept}});
  grown.logprob += likeliest[index].logprob;
  return grown;
}

double BeamSearch::score(const Beam& beam) const {
  const auto length = static_cast<double>(beam.tokens.size());
  return beam.logprob / std::pow(length, options_.length_penalty);
}

}  // namespace relight::engine
