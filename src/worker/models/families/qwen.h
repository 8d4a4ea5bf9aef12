#pragma once

#include <memory>

#include "worker/models/parts/decoder.h"

namespace relight::models {

// An MLP or experts, as the Qwen families with experts choose for each layer. The shared expert is
// left out if its width is 0.
std::unique_ptr<Block> load_qwen_mixture(Loader& load, const LayerName& layer,
                                         int32_t shared_width);

// Which pairs turn with a picture's lines and columns. The two numbers are the family's defaults.
void read_picture_axes(const Loader& load, int32_t down, int32_t across,
                       checkpoint::RopeConfig& rope);

}  // namespace relight::models
