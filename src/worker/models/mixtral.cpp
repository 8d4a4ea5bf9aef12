// Mixtral: Mistral with experts in place of each MLP.

#include "worker/models/decoder.h"

namespace relight::models {

Network load_mixtral(Loader& load) {
  return load_decoder(load, [&](const LayerName& layer) {
    const std::string mixture = layer + (load.has(layer + "mlp") ? "mlp" : "block_sparse_moe");
    return load_llama_layer(
        load, layer, separate_attention(load.config(), layer + "self_attn"),
        load_mixture(load, {.router = mixture + ".gate",
                            .experts = find_experts(load, mixture + ".experts")}));
  });
}

}  // namespace relight::models
