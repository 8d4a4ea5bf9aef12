#pragma once

#include <cstdint>
#include <vector>

namespace relight::checkpoint {

class Fields;

enum class RopeType : uint8_t { kDefault, kLinear, kDynamic, kLlama3, kYarn, kLongRope };

struct RopeConfig {
  RopeType type = RopeType::kDefault;
  int32_t dimensions = 0;  // How many of a head's values rotate; 0 without rotary positions.
  // If not 0, frequencies and pairs are those of a head of this size, of which only the first
  // pairs rotate. transformers calls that proportional.
  int32_t whole_size = 0;
  bool interleaved = false;  // A pair is two neighbours.
  double theta = 10000;
  double factor = 1;
  int32_t original_positions = 0;  // The context before it was extended.
  double amplitude = 1;            // Multiplies the cosines and sines.
  // Queries are multiplied by 1 + query_growth × ln(1 + ⌊position / original_positions⌋).
  double query_growth = 0;
  // In a picture, so many pairs turn with a token's line, and so many with its column. They are
  // the second and the third of every three.
  int32_t pairs_down = 0;
  int32_t pairs_across = 0;

  double low_frequency_factor = 1;  // kLlama3
  double high_frequency_factor = 4;

  double beta_fast = 32;  // kYarn
  double beta_slow = 1;
  bool truncate = true;

  std::vector<double> short_factors;  // kLongRope
  std::vector<double> long_factors;

  bool operator==(const RopeConfig&) const = default;
};

// `parameters` is the model's `rope_parameters` or `rope_scaling`, or one layer type's part of it.
// `dimensions`, unless 0, replaces what partial_rotary_factor says.
RopeConfig read_rope_config(const Fields& model, const Fields& parameters, int32_t head_size,
                            double default_theta, int32_t dimensions = 0);

}  // namespace relight::checkpoint
