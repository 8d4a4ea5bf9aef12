#pragma once

// What other families took from DeepSeek V3.

#include <memory>

#include "worker/models/drafts/mtp.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {

// An MLP in the first layers, and in the rest experts, some of them shared.
std::unique_ptr<Block> load_deepseek_feed_forward(
    Loader& load, const LayerName& layer, backend::Scoring scoring = backend::Scoring::kSigmoid);

// That, after latent attention.
Network load_deepseek(Loader& load, backend::Scoring scoring);

// The MTP head is one more layer, numbered on from the last.
MtpParts load_next_layer_as_mtp(Loader& load,
                                FunctionRef<std::unique_ptr<Layer>(const LayerName&)> load_layer);
MtpParts load_deepseek_mtp(Loader& load);

}  // namespace relight::models
