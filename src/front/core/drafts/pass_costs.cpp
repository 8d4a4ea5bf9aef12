#include "front/core/drafts/pass_costs.h"

#include <algorithm>
#include <cmath>

namespace relight::core {
namespace {

constexpr int32_t kSmallSizes = 8;
constexpr int64_t kStepsRemembered = 256;
constexpr int32_t kColdSamples = 3;
constexpr double kWeightOfLatestPass = 0.2;
// A pass that another process held up counts for no more than this, times the usual.
constexpr double kLongestSurprise = 1.5;
// Past the largest size that is known, time is hoped to grow as this power of the tokens.
constexpr double kHopedGrowth = 0.25;

size_t knot_of(int32_t tokens) {
  if (tokens <= kSmallSizes) return tokens - 1;
  return kSmallSizes + static_cast<size_t>(3 * std::log2(1.0 * tokens / kSmallSizes));
}

}  // namespace

void PassCosts::note(protocol::PassTime pass) {
  if (pass.tokens <= 0 || !std::isfinite(pass.seconds) || pass.seconds <= 0) return;
  Knot& knot = knots_[std::min(knot_of(pass.tokens), knots_.size() - 1)];
  if (knot.samples >= kColdSamples) {
    const double seconds = std::min<double>(pass.seconds, kLongestSurprise * knot.seconds);
    knot.tokens = std::lerp(knot.tokens, pass.tokens, kWeightOfLatestPass);
    knot.seconds = std::lerp(knot.seconds, seconds, kWeightOfLatestPass);
  } else if (knot.samples++ == 0 || pass.seconds < knot.seconds) {
    // The first passes of a size touch new memory, or capture a graph.
    knot.tokens = pass.tokens;
    knot.seconds = pass.seconds;
  }
  knot.measured_at = steps_;
}

// The largest stays. It is a prompt's, and tells what a token costs once the device is full.
void PassCosts::age() {
  ++steps_;
  bool has_larger = false;
  for (auto knot = knots_.rbegin(); knot != knots_.rend(); ++knot) {
    const bool is_largest = knot->samples > 0 && !has_larger && knot->tokens > kSmallSizes;
    has_larger |= knot->samples > 0;
    if (!is_largest && steps_ - knot->measured_at > kStepsRemembered) knot->samples = 0;
  }
}

std::optional<double> PassCosts::seconds(double tokens) const {
  const Knot* below = nullptr;
  for (const Knot& knot : knots_) {
    if (knot.samples == 0) continue;
    if (knot.tokens <= tokens) {
      below = &knot;
    } else if (below == nullptr) {
      return knot.seconds * tokens / knot.tokens;  // The least that it could be.
    } else if (knot.seconds > below->seconds) {
      return std::lerp(below->seconds, knot.seconds,
                       (tokens - below->tokens) / (knot.tokens - below->tokens));
    }
  }
  if (below == nullptr) return std::nullopt;
  return below->seconds * std::pow(tokens / below->tokens, kHopedGrowth);
}

std::optional<double> PassCosts::most_seconds(double tokens) const {
  const auto largest = std::find_if(knots_.rbegin(), knots_.rend(),
                                    [](const Knot& knot) { return knot.samples > 0; });
  if (largest == knots_.rend() || tokens <= largest->tokens) return seconds(tokens);
  return largest->seconds * tokens / largest->tokens;
}

}  // namespace relight::core
