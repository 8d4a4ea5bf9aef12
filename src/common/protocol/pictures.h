#pragma once

// What plans and set-up say of pictures.

#include <cstdint>
#include <vector>

#include "common/base/views.h"

namespace relight::protocol {

struct View {
  ViewPlace place;
  ViewKey key;

  bool operator==(const View&) const = default;
};

// Runs stages [first_stage, end_stage) of the tower on a view. The worker keeps what comes of it
// under the view's key, for any sequence, until it is told to forget that or dies.
struct Look {
  int32_t view = 0;  // Among its sequence's.
  int32_t first_stage = 0;
  int32_t end_stage = 0;
  std::vector<uint8_t> pixels;  // With the first stage: RGB, line after line.

  bool operator==(const Look&) const = default;
};

struct TowerConfig {
  int32_t most_tokens = 0;  // Of one view. With 0 no tower is loaded.
  // For red, green and blue: the tower is given pixel × scale + offset.
  std::vector<float> scales;
  std::vector<float> offsets;
  // As in the TowerShape, for whoever makes up looks from a crash report.
  int32_t stages = 0;
  int32_t pixels_per_token = 0;

  bool operator==(const TowerConfig&) const = default;
};

}  // namespace relight::protocol
