#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/base/sampling.h"

namespace relight::engine {

// The choice of beams, one position at a time. It knows nothing of how logprobs are computed.
class BeamSearch {
 public:
  struct Beam {
    std::vector<ScoredToken> tokens;
    double logprob = 0;
    bool stopped = false;  // Its last token ended it.
  };

  struct Options {
    int32_t width = 1;
    int32_t max_tokens = 1;
    double length_penalty = 1;
    std::vector<Token> stop_tokens;
    int32_t logprobs = kNoLogprobs;  // How many alternatives each token keeps.
  };

  explicit BeamSearch(Options options);

  // The beams to extend. There are none once the search is over.
  std::span<const Beam> open_beams() const { return open_; }
  // Takes, for each open beam, its likeliest next tokens in order.
  void extend(std::span<const std::vector<TokenLogprob>> likeliest);
  // Best first, and at most `width`.
  const std::vector<Beam>& results() const { return ended_; }

 private:
  Beam grow(const Beam& beam, const std::vector<TokenLogprob>& likeliest, int32_t index) const;
  double score(const Beam& beam) const;

  Options options_;
  std::vector<Beam> open_;
  std::vector<Beam> ended_;
};

}  // namespace relight::engine
