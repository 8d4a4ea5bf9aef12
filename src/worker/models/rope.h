#pragma once

#include <cstdint>
#include <span>

#include "common/checkpoint/rope_config.h"

namespace relight::models {

// Fills the table of a backend::Rope, whose size says how many positions it has.
void fill_rope_table(const checkpoint::RopeConfig& rope, std::span<float> table);

}  // namespace relight::models
