#pragma once

// The gated delta net and Mamba2. Both project a row, convolve its queries, keys and values, take
// them through a backend::Recurrence, and gate and normalise what that gives.

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <string_view>

#include "worker/models/network.h"

namespace relight::models {

// What a family's config calls each number.
struct RecurrenceKeys {
  std::string_view heads;
  std::string_view key_heads;   // Mamba2's groups.
  std::string_view key_size;    // Its state size.
  std::string_view value_size;  // Its head size.
  std::string_view taps;
  std::string_view activation;
};

// Over all ranks.
struct RecurrenceConfig {
  int32_t heads = 0;
  int32_t key_heads = 0;
  int32_t key_size = 0;
  int32_t value_size = 0;
  int32_t taps = 0;
  float norm_epsilon = 0;

  // Mamba2 alone has these.
  bool convolution_bias = false;
  bool projection_bias = false;
  float least_step = 0;
  float most_step = std::numeric_limits<float>::infinity();

  int64_t key_width() const { return int64_t{key_heads} * key_size; }
  int64_t value_width() const { return int64_t{heads} * value_size; }
};

// If `value_width` is not 0, the heads divide it among them, whatever their key says.
RecurrenceConfig read_recurrence(const Loader& load, const RecurrenceKeys& keys, NormStyle norms,
                                 int64_t value_width = 0);
// `key` is a pair of numbers, if the config has it.
void read_step_limits(const Loader& load, std::string_view key, RecurrenceConfig& config);

// As Qwen3.5 or Qwen3-Next keeps it under `module`.
std::unique_ptr<Block> load_delta_net(Loader& load, int32_t layer, const RecurrenceConfig& config,
                                      const std::string& module);

std::unique_ptr<Block> load_mamba2(Loader& load, int32_t layer, const RecurrenceConfig& config,
                                   const std::string& module);

}  // namespace relight::models
