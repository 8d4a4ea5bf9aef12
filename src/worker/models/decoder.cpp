#include "worker/models/decoder.h"

namespace relight::models {

DecoderLayer::DecoderLayer(const checkpoint::ModelConfig& config, int32_t index, Parts parts)
    : parts_(std::move(parts)),
      // The first layer's input is the embedding, not a branch.
      join_input_{.branch_scale = index == 0 ? 1 : config.residual_scale},
      join_attention_{.branch_scale = config.residual_scale} {}

void DecoderLayer::forward(const Operations& ops, Stream stream) const {
  ops.rows.add_norm(stream.hidden, stream.residual, parts_.attention_norm, join_input_);
  parts_.attention.forward(ops, stream);
  ops.rows.add_norm(stream.hidden, stream.residual, parts_.feed_forward_norm, join_attention_);
  parts_.feed_forward->forward(ops, stream.hidden);
}

std::unique_ptr<Layer> load_llama_layer(Loader& load, const LayerName& layer,
                                        const AttentionTensors& attention,
                                        std::unique_ptr<FeedForward> feed_forward) {
  return std::make_unique<DecoderLayer>(
      load.config(), layer.index,
      DecoderLayer::Parts{.attention_norm = load.norm(layer + "input_layernorm"),
                          .attention = {load, layer.index, attention},
                          .feed_forward_norm = load.norm(layer + "post_attention_layernorm"),
                          .feed_forward = std::move(feed_forward)});
}

Network load_decoder(Loader& load, FunctionRef<std::unique_ptr<Layer>(const LayerName&)> load_layer,
                     NormKind final_norm) {
  const std::string root = load.find_root(
      {"model.", "", "language_model.model.", "model.language_model."}, "embed_tokens");
  load.ignore(root + "rotary_emb");
  Network network;
  load_vocabulary(load, root + "embed_tokens",
                  load.has("language_model.lm_head") ? "language_model.lm_head" : "lm_head",
                  network);
  network.layers = load_layers(load, [&](int32_t index) {
    return load_layer({index, fmt::format("{}layers.{}.", root, index)});
  });
  if (load.is_last_stage()) network.final_norm = load.norm(root + "norm", final_norm);
  return network;
}

}  // namespace relight::models
