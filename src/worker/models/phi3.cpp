// Phi-3 and Phi-4: Llama with its projections already fused.

#include "worker/models/decoder.h"

namespace relight::models {

Network load_phi3(Loader& load) {
  const checkpoint::ModelConfig& config = load.config();
  const int64_t hidden = config.hidden_size;
  const int64_t wide = config.intermediate_size;
  const int64_t queries = int64_t{config.heads} * config.head_size;
  const int64_t keys = int64_t{config.kv_heads} * config.head_size;
  return load_decoder(load, [&](const LayerName& layer) {
    return load_llama_layer(
        load, layer,
        fused_attention(config, layer + "self_attn",
                        {layer + "self_attn.qkv_proj", queries + 2 * keys, hidden},
                        {layer + "self_attn.o_proj", hidden, queries}),
        load_mlp(load, fused_mlp({layer + "mlp.gate_up_proj", 2 * wide, hidden},
                                 {layer + "mlp.down_proj", hidden, wide})));
  });
}

}  // namespace relight::models
