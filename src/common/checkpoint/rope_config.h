#pragma once

#include <cstdint>
#include <vector>

namespace relight::checkpoint {

class Fields;

enum class RopeType : uint8_t { kDefault, kLinear, kDynamic, kLlama3, kYarn, kLongRope };

struct RopeConfig {
  RopeType type = RopeType::kDefault;
  int32_t dimensions = 0;  // How many of a head's values rotate; 0 without rotary positions.
  double theta = 10000;
  double factor = 1;
  int32_t original_positions = 0;  // The context before it was extended.
  double amplitude = 1;            // Multiplies the cosines and sines.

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
RopeConfig read_rope_config(const Fields& model, const Fields& parameters, int32_t head_size,
                            double default_theta);

}  // namespace relight::checkpoint
