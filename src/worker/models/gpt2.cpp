// GPT-2.

#include "worker/models/decoder.h"

namespace relight::models {
namespace {

Projection conv1d(std::string module, int64_t outputs, int64_t inputs) {
  Projection projection(std::move(module), outputs, inputs, /*has_bias=*/true);
  projection.stored.transposed = true;
  return projection;
}

std::unique_ptr<Layer> load_block(Loader& load, const LayerName& layer) {
  const checkpoint::ModelConfig& config = load.config();
  const int64_t hidden = config.hidden_size;
  const int64_t wide = config.intermediate_size;
  // Older files hold the causal mask.
  load.ignore(layer + "attn.bias");
  load.ignore(layer + "attn.masked_bias");
  const AttentionTensors attention =
      fused_attention(config, layer + "attn", conv1d(layer + "attn.c_attn", 3 * hidden, hidden),
                      conv1d(layer + "attn.c_proj", hidden, hidden));
  const MlpTensors mlp{.up = conv1d(layer + "mlp.c_fc", wide, hidden),
                       .down = conv1d(layer + "mlp.c_proj", hidden, wide)};
  return std::make_unique<DecoderLayer>(
      config, layer.index,
      DecoderLayer::Parts{.attention_norm = load.norm(layer + "ln_1", NormKind::kLayer),
                          .attention = {load, layer.index, attention},
                          .feed_forward_norm = load.norm(layer + "ln_2", NormKind::kLayer),
                          .feed_forward = load_mlp(load, mlp)});
}

}  // namespace

Network load_gpt2(Loader& load) {
  const std::string root = load.find_root({"transformer.", ""}, "wte");
  Network network;
  load_vocabulary(load, root + "wte", "lm_head", network);
  if (load.is_first_stage()) network.positions = load.position_table(root + "wpe");
  network.layers = load_layers(load, [&](int32_t index) {
    return load_block(load, {index, fmt::format("{}h.{}.", root, index)});
  });
  if (load.is_last_stage()) network.final_norm = load.norm(root + "ln_f", NormKind::kLayer);
  return network;
}

}  // namespace relight::models
