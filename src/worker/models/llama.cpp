// Llama, Mistral and Granite.

#include "worker/models/decoder.h"

namespace relight::models {

Network load_llama(Loader& load) {
  const checkpoint::ModelConfig& config = load.config();
  return load_decoder(load, [&](const LayerName& layer) {
    return load_llama_layer(
        load, layer, separate_attention(config, layer + "self_attn"),
        load_mlp(load, separate_mlp(config, layer + "mlp", config.intermediate_size)));
  });
}

}  // namespace relight::models
