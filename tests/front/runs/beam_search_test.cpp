#include "front/runs/beam_search.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>
#include <vector>

namespace relight::engine {
namespace {

using testing::ElementsAre;
using Tokens = std::vector<Token>;

constexpr Token kEnd = 0;

// The model is a table of what follows each beam.
std::vector<Tokens> search(BeamSearch::Options options,
                           const std::map<Tokens, std::vector<TokenLogprob>>& model) {
  const auto tokens_of = [](const BeamSearch::Beam& beam) {
    Tokens tokens;
    for (const ScoredToken& scored : beam.tokens) tokens.push_back(scored.token);
    return tokens;
  };
  options.stop_tokens = {kEnd};
  BeamSearch beams(options);
  while (!beams.open_beams().empty()) {
    std::vector<std::vector<TokenLogprob>> likeliest;
    for (const auto& beam : beams.open_beams()) likeliest.push_back(model.at(tokens_of(beam)));
    beams.extend(likeliest);
  }
  std::vector<Tokens> results;
  for (const auto& beam : beams.results()) results.push_back(tokens_of(beam));
  return results;
}

TEST(BeamSearch, FindsWhatGreedySearchMisses) {
  EXPECT_THAT(search({.width = 2, .max_tokens = 2}, {{{}, {{1, -1}, {2, -2}, {3, -3}}},
                                                     {{1}, {{4, -5}, {5, -6}}},
                                                     {{2}, {{6, -1}, {7, -9}}}}),
              ElementsAre(Tokens{2, 6}, Tokens{1, 4}));
}

TEST(BeamSearch, TheLengthPenaltyDecidesBetweenAnEarlyEndAndALongBeam) {
  const std::map<Tokens, std::vector<TokenLogprob>> model = {{{}, {{1, -1}, {kEnd, -1.5}}},
                                                             {{1}, {{2, -1}, {3, -4}}}};
  EXPECT_THAT(search({.max_tokens = 2, .length_penalty = 0}, model), ElementsAre(Tokens{kEnd}));
  EXPECT_THAT(search({.max_tokens = 2, .length_penalty = 1}, model), ElementsAre(Tokens{1, 2}));
}

}  // namespace
}  // namespace relight::engine
