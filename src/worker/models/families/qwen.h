#pragma once

#include <memory>

#include "worker/models/parts/decoder.h"

namespace relight::models {

// An MLP or experts, as the Qwen families with experts choose for each layer. The shared expert is
// left out if its width is 0.
std::unique_ptr<Block> load_qwen_mixture(Loader& load, const LayerName& layer,
                                         int32_t shared_width);

}  // namespace relight::models
