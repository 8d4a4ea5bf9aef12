// GPT-2.

#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {
namespace {

Projection gpt2_conv1d(std::string module, int64_t outputs, int64_t inputs) {
  Projection projection(std::move(module), outputs, inputs, /*has_bias=*/true);
  projection.stored.transposed = true;
  return projection;
}

void read_gpt2_outline(const Fields& fields, checkpoint::ModelConfig& config) {
  config.vocabulary = fields.size("vocab_size");
  config.hidden_size = fields.integer("n_embd", 1, kWidestRow);
  config.layers = fields.integer("n_layer", 1, kMostLayers);
  config.learned_positions = fields.size("n_positions");
}

std::unique_ptr<Layer> load_gpt2_block(Loader& load, const LayerName& layer, NormStyle norms) {
  const Fields& fields = load.fields();
  const int32_t hidden = load.config().hidden_size;
  const int64_t wide = fields.size("n_inner", 4 * hidden);
  AttentionConfig heads = read_heads(load, "n_head");
  if (!fields.flag("scale_attn_weights", true)) heads.scale = 1;
  // Older files hold the causal mask.
  load.ignore(layer + "attn.bias");
  load.ignore(layer + "attn.masked_bias");
  const AttentionTensors attention = fused_attention(
      heads, layer + "attn", gpt2_conv1d(layer + "attn.c_attn", int64_t{3} * hidden, hidden),
      gpt2_conv1d(layer + "attn.c_proj", hidden, hidden));
  const MlpTensors mlp{.up = gpt2_conv1d(layer + "mlp.c_fc", wide, hidden),
                       .down = gpt2_conv1d(layer + "mlp.c_proj", hidden, wide)};
  const Activation activation = read_activation(load, "activation_function", "gelu_new");
  return make_layer(
      layer,
      {.mixer = {load.norm(layer + "ln_1", norms), load_attention(load, layer.index, attention)},
       .feed_forward = {load.norm(layer + "ln_2", norms), load_mlp(load, mlp, activation)}});
}

Network load_gpt2(Loader& load) {
  const Fields& fields = load.fields();
  fields.reject_if_set("scale_attn_by_inverse_layer_idx");
  fields.reject_if_set("add_cross_attention");
  const NormStyle norms{NormKind::kLayer,
                        static_cast<float>(fields.positive("layer_norm_epsilon", 1e-5))};
  const std::string root = load.find_root({"transformer.", ""}, "wte");
  Network network;
  // The head is given a few inputs that are hundreds of times the size of the rest.
  load_vocabulary(load, {.tokens = root + "wte", .quantizable = false}, network);
  if (load.is_first_stage()) network.positions = load.position_table({.module = root + "wpe"});
  network.layers = load_layers(load, [&](int32_t index) {
    return load_gpt2_block(load, {index, fmt::format("{}h.{}.", root, index)}, norms);
  });
  if (load.is_last_stage()) network.final_norm = load.norm(root + "ln_f", norms);
  return network;
}

}  // namespace

Families gpt2_families() {
  return {{.generating = {"GPT2LMHeadModel"},
           .headless = {"GPT2Model"},
           .defaults = R"({"tie_word_embeddings": true})",
           .outline = read_gpt2_outline,
           .load = load_gpt2}};
}

}  // namespace relight::models
