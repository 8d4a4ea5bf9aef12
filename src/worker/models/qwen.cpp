// Qwen 2 and 3, dense or with experts.

#include "worker/models/decoder.h"

namespace relight::models {
namespace {

std::unique_ptr<FeedForward> load_feed_forward(Loader& load, const LayerName& layer) {
  const checkpoint::ModelConfig& config = load.config();
  if (!config.layers[layer.index].has_experts) {
    return load_mlp(load, separate_mlp(config, layer + "mlp", config.intermediate_size));
  }
  MixtureTensors tensors{.router = layer + "mlp.gate",
                         .experts = find_experts(load, layer + "mlp.experts")};
  if (const int32_t width = config.experts.shared_intermediate_size; width > 0) {
    tensors.shared = {.expert = separate_mlp(config, layer + "mlp.shared_expert", width),
                      .gate = layer + "mlp.shared_expert_gate"};
  }
  return load_mixture(load, tensors);
}

}  // namespace

Network load_qwen(Loader& load) {
  using enum checkpoint::Architecture;
  const checkpoint::ModelConfig& config = load.config();
  const bool is_qwen3 = config.architecture == kQwen3 || config.architecture == kQwen3Moe;
  return load_decoder(load, [&](const LayerName& layer) {
    const AttentionTensors attention =
        is_qwen3 ? normalized_attention(load, layer + "self_attn", NormKind::kRms)
                 : separate_attention(config, layer + "self_attn");
    return load_llama_layer(load, layer, attention, load_feed_forward(load, layer));
  });
}

}  // namespace relight::models
