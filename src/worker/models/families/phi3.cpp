// Phi-3 and Phi-4: Mistral with its projections already fused.

#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {
namespace {

Network load_phi3(Loader& load) {
  const int64_t hidden = load.config().hidden_size;
  const int64_t wide = load.fields().size("intermediate_size");
  const NormStyle norms = read_norms(load);
  const Activation activation = read_activation(load);
  AttentionConfig attention = read_attention(load);
  const std::vector<int32_t> windows = read_windows(load, [](int32_t) { return true; });
  const int64_t queries = attention.query_width();
  return load_decoder(load, norms, [&](const LayerName& layer) {
    attention.window = windows[layer.index];
    const Projection qkv(layer + "self_attn.qkv_proj", queries + 2 * attention.key_width(), hidden);
    auto mixer = load_attention(load, layer.index,
                                fused_attention(attention, layer + "self_attn", qkv,
                                                {layer + "self_attn.o_proj", hidden, queries}));
    const MlpTensors mlp = fused_mlp({layer + "mlp.gate_up_proj", 2 * wide, hidden},
                                     {layer + "mlp.down_proj", hidden, wide});
    return load_llama_layer(load, layer, norms, std::move(mixer), load_mlp(load, mlp, activation));
  });
}

}  // namespace

Families phi3_families() {
  return {{.generating = {"Phi3ForCausalLM"},
           .headless = {"Phi3Model"},
           .defaults = R"({"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096})",
           .load = load_phi3}};
}

}  // namespace relight::models
