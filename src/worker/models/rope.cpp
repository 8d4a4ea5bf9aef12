#include "worker/models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

namespace relight::models {
namespace {

using checkpoint::RopeConfig;
using checkpoint::RopeType;

constexpr double kTurn = 2 * std::numbers::pi;

double ramp(double value, double low, double high) {
  return std::clamp((value - low) / std::max(high - low, 1e-3), 0.0, 1.0);
}

// A cached key cannot be turned again as its sequence grows, so the base is that of the full
// length.
double theta_of(const RopeConfig& rope) {
  if (rope.type != RopeType::kDynamic) return rope.theta;
  const double stretch = rope.factor * rope.factor - (rope.factor - 1);
  return rope.theta * std::pow(stretch, rope.dimensions / (rope.dimensions - 2.0));
}

double yarn_slowed_share(const RopeConfig& rope, int32_t pair) {
  const auto pair_that_makes = [&](double turns) {
    return rope.dimensions * std::log(rope.original_positions / (turns * kTurn)) /
           (2 * std::log(rope.theta));
  };
  double low = pair_that_makes(rope.beta_fast);
  double high = pair_that_makes(rope.beta_slow);
  if (rope.truncate) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  return ramp(pair, std::max(low, 0.0), std::min(high, rope.dimensions - 1.0));
}

double frequency_of(const RopeConfig& rope, int32_t pair, int64_t positions) {
  const int32_t size = rope.whole_size != 0 ? rope.whole_size : rope.dimensions;
  const double plain = std::pow(theta_of(rope), -2.0 * pair / size);
  const double slowed = plain / rope.factor;
  switch (rope.type) {
    case RopeType::kDefault:
    case RopeType::kDynamic:
      break;
    case RopeType::kLinear:
      return slowed;
    case RopeType::kLlama3:
      return std::lerp(slowed, plain,
                       ramp(rope.original_positions * plain / kTurn, rope.low_frequency_factor,
                            rope.high_frequency_factor));
    case RopeType::kYarn:
      return std::lerp(plain, slowed, yarn_slowed_share(rope, pair));
    case RopeType::kLongRope:
      return plain /
             (positions > rope.original_positions ? rope.long_factors : rope.short_factors)[pair];
  }
  return plain;
}

}  // namespace

void fill_rope_table(const RopeConfig& rope, std::span<float> table) {
  const int32_t pairs = rope.dimensions / 2;
  const int64_t positions = std::ssize(table) / rope.dimensions;
  std::vector<float> frequencies(pairs);
  for (int32_t pair = 0; pair < pairs; ++pair) {
    frequencies[pair] = static_cast<float>(frequency_of(rope, pair, positions));
  }
  const auto amplitude = static_cast<float>(rope.amplitude);
  for (int64_t position = 0; position < positions; ++position) {
    const std::span<float> row = table.subspan(position * rope.dimensions, rope.dimensions);
    for (int32_t pair = 0; pair < pairs; ++pair) {
      // In float32, as it was when the models were trained.
      const float angle = static_cast<float>(position) * frequencies[pair];
      row[pair] = std::cos(angle) * amplitude;
      row[pairs + pair] = std::sin(angle) * amplitude;
    }
  }
}

void fill_rope_axes(const RopeConfig& rope, std::span<float> axes) {
  const int64_t pairs[] = {0, rope.pairs_down, rope.pairs_across};
  for (int64_t pair = 0; pair < std::ssize(axes); ++pair) {
    axes[pair] = pair / 3 < pairs[pair % 3] ? pair % 3 : 0;
  }
}

void fill_query_scales(const RopeConfig& rope, std::span<float> scales) {
  for (int64_t position = 0; position < std::ssize(scales); ++position) {
    const int64_t contexts = position / rope.original_positions;
    scales[position] = 1 + rope.query_growth * std::log1p(contexts);
  }
}

}  // namespace relight::models
