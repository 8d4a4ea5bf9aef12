#pragma once

#include <cstdint>
#include <span>

#include "common/checkpoint/configs/rope_config.h"

namespace relight::models {

// Fills the table of a backend::Rope, whose size says how many positions it has.
void fill_rope_table(const checkpoint::RopeConfig& rope, std::span<float> table);

// One for each position.
void fill_query_scales(const checkpoint::RopeConfig& rope, std::span<float> scales);

// For backend::Rope::axes.
void fill_rope_axes(const checkpoint::RopeConfig& rope, std::span<float> axes);

}  // namespace relight::models
