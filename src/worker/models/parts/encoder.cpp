#include "worker/models/parts/encoder.h"

#include <fmt/format.h>

#include "worker/models/family.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {
namespace {

LayerName encoder_layer(const EncoderTensors& tensors, int32_t index) {
  return {index, fmt::format("{}{}.{}.", tensors.root, tensors.names.layers, index)};
}

// The norm that ends a layer opens the next one here, as in a decoder.
std::string encoder_norm_before(const EncoderTensors& tensors, int32_t index) {
  return index == 0 ? tensors.root + "embeddings.LayerNorm"
                    : encoder_layer(tensors, index - 1) + tensors.names.mlp_norm;
}

std::unique_ptr<Layer> load_encoder_layer(Loader& load, const EncoderTensors& tensors,
                                          int32_t index, NormStyle norms) {
  const EncoderNames& names = tensors.names;
  const LayerName layer = encoder_layer(tensors, index);
  const int64_t hidden = load.config().hidden_size;
  const int64_t wide = load.fields().size("intermediate_size");
  const auto dense = [&](const char* module, int64_t outputs, int64_t inputs) {
    return Projection(layer + module, outputs, inputs, /*has_bias=*/true);
  };
  const AttentionTensors attention{.config = read_heads(load),
                                   .module = layer + "attention",
                                   .query = dense(names.query, hidden, hidden),
                                   .key = dense(names.key, hidden, hidden),
                                   .value = dense(names.value, hidden, hidden),
                                   .output = dense(names.output, hidden, hidden),
                                   .distance_bias = tensors.distance_bias};
  const MlpTensors mlp{.up = dense(names.up, wide, hidden),
                       .down = dense(names.down, hidden, wide)};
  return make_layer(
      layer, {.mixer = {load.norm(encoder_norm_before(tensors, index), norms),
                        load_attention(load, index, attention)},
              .feed_forward = {load.norm(layer + names.attention_norm, norms),
                               load_mlp(load, mlp, read_activation(load, "hidden_act", "gelu"))},
              .join = {.normalize_residual = true}});
}

// The first type of token is folded into the positions, so the second adds only its difference.
void load_positions_and_types(Loader& load, const EncoderTensors& tensors, Network& network) {
  const checkpoint::ModelConfig& config = load.config();
  const std::string types = tensors.root + "embeddings.token_type_embeddings";
  network.positions = load.position_table(
      {.module = tensors.root + "embeddings.position_embeddings",
       .unused_rows = load.fields().size("max_position_embeddings") - config.learned_positions,
       .addend = tensors.token_types > 0 ? types : "",
       .addend_rows = tensors.token_types});
  if (tensors.token_types < 2 || !config.pooler.classifies()) return;
  network.second_type =
      load.vector(types + ".weight", {tensors.token_types, config.hidden_size}, config.hidden_size,
                  [](std::span<const float> all, std::span<float> out) {
                    for (size_t i = 0; i < out.size(); ++i) out[i] = all[out.size() + i] - all[i];
                  });
}

}  // namespace

void read_encoder_outline(const Fields& fields, checkpoint::ModelConfig& config,
                          int32_t unused_positions) {
  read_outline(fields, config);
  config.is_encoder = true;
  config.pooler.modes = {Pooling::kFirst};
  config.learned_positions =
      fields.integer("max_position_embeddings", unused_positions + 1, Fields::kLargest) -
      unused_positions;
  if (fields.text("position_embedding_type", "absolute") != "absolute") {
    fields.reject("position_embedding_type", "Relight supports only absolute positions here");
  }
  fields.reject_if_set("is_decoder");
}

void add_encoder_head(checkpoint::ModelConfig& config, const char* dense, VectorFunction function,
                      const char* last) {
  checkpoint::PoolerConfig& pooler = config.pooler;
  const int32_t labels = pooler.width(config.hidden_size);
  if (pooler.is_for_each_token()) {
    pooler.head = {{.module = "classifier", .outputs = labels}};
  } else {
    pooler.head = {{.module = dense, .outputs = config.hidden_size, .function = function},
                   {.module = last, .outputs = labels}};
  }
}

Network load_encoder(Loader& load, const EncoderTensors& tensors) {
  const NormStyle norms{NormKind::kLayer,
                        static_cast<float>(load.fields().positive("layer_norm_eps", 1e-12))};
  // A head that is needed is taken all the same.
  for (const char* part : {"pooler", "embeddings.position_ids"}) load.ignore(tensors.root + part);
  load.ignore("classifier");
  Network network;
  load_vocabulary(load, {.tokens = tensors.root + "embeddings.word_embeddings"}, network);
  if (load.is_first_stage()) load_positions_and_types(load, tensors, network);
  network.layers = load_layers(
      load, [&](int32_t index) { return load_encoder_layer(load, tensors, index, norms); });
  if (load.is_last_stage()) {
    network.final_norm = load.norm(encoder_norm_before(tensors, load.config().layers), norms);
  }
  return network;
}

}  // namespace relight::models
