// Qwen 2 and 3, dense or with experts.

#include "models/decoder.h"

namespace relight::models {
namespace {

AttentionTensors attention_tensors(Loader& load, const std::string& module) {
  using enum checkpoint::Architecture;
  const checkpoint::ModelConfig& config = load.config();
  AttentionTensors tensors = separate_attention(config, module);
  if (config.architecture == kQwen3 || config.architecture == kQwen3Moe) {
    tensors.query_norm = load.norm(module + ".q_norm", NormKind::kRms, config.head_size);
    tensors.key_norm = load.norm(module + ".k_norm", NormKind::kRms, config.head_size);
  }
  return tensors;
}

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
  return load_decoder(load, [&](const LayerName& layer) {
    const AttentionTensors attention = attention_tensors(load, layer + "self_attn");
    return load_llama_layer(load, layer, attention, load_feed_forward(load, layer));
  });
}

}  // namespace relight::models
