#pragma once

// Gemma's per-layer embeddings: a last branch, through which each layer learns of its token again.

#include <cstdint>
#include <memory>

#include "worker/models/parts/decoder.h"

namespace relight::models {

struct LayerEmbeddingConfig {
  int32_t size = 0;
  NormStyle norms;
  Activation activation;
  float token_scale = 1;  // Of the model's own embeddings.
  // From the end of this layer's attention on, only some rows may be left of a step.
  int32_t narrowing_layer = 0;
};

// `body`, and then the branch.
std::unique_ptr<Layer> with_layer_embedding(Loader& load, const LayerName& layer,
                                            const LayerEmbeddingConfig& config,
                                            std::unique_ptr<Layer> body);

}  // namespace relight::models
