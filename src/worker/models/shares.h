#pragma once

// Which part of a model each rank holds. checkpoint::check_split has made sure that none is empty.

#include <cstdint>

#include "common/checkpoint/matrices/stored_matrix.h"

namespace relight::models {

using checkpoint::Range;

struct Rank {
  int32_t index = 0;
  int32_t count = 1;
};

// With fewer heads than ranks, neighbouring ranks hold the same one.
Range share_of_heads(int32_t heads, Rank rank);

// Of an MLP's width. Shares may differ a little, so that they end where groups of scales do.
Range share_of_width(int64_t width, Rank rank);

// As backend::Head defines it.
Range share_of_vocabulary(int32_t vocabulary, Rank rank);

// The last stage gets at least `last_layers`.
Range share_of_layers(int32_t layers, int32_t last_layers, Rank stage);

}  // namespace relight::models
