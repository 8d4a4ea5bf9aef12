// Gemma 2, the language model of Gemma 3, and EmbeddingGemma, which is that made an encoder.

#include <cmath>

#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {
namespace {

AttentionConfig read_gemma_attention(const Loader& load) {
  const Fields& fields = load.fields();
  AttentionConfig attention = read_heads(load);
  attention.scale = 1 / std::sqrt(fields.positive("query_pre_attn_scalar", 256));
  attention.softcap = fields.positive("attn_logit_softcapping", 0);
  attention.qkv_bias = attention.output_bias = fields.flag("attention_bias");
  if (!load.config().is_encoder) fields.reject_if_set("use_bidirectional_attention");
  return attention;
}

Network load_gemma(Loader& load, NormStyle norms,
                   FunctionRef<AttentionTensors(const LayerName&)> attention_of) {
  const Fields& fields = load.fields();
  const int32_t width = fields.size("intermediate_size");
  const Activation activation = read_activation(load, "hidden_activation", "gelu_pytorch_tanh");
  Network network = load_decoder(load, norms, [&](const LayerName& layer) {
    return make_layer(
        layer,
        {.mixer = {load.norm(layer + "input_layernorm", norms),
                   load_attention(load, layer.index, attention_of(layer)),
                   load.norm(layer + "post_attention_layernorm", norms)},
         .feed_forward = {load.norm(layer + "pre_feedforward_layernorm", norms),
                          load_mlp(load, separate_mlp(load, layer + "mlp", width), activation),
                          load.norm(layer + "post_feedforward_layernorm", norms)}});
  });
  network.embedding_scale = std::sqrt(static_cast<double>(load.config().hidden_size));
  network.head.softcap = fields.positive("final_logit_softcapping", 0);
  return network;
}

Network load_gemma2(Loader& load) {
  AttentionConfig attention = read_gemma_attention(load);
  attention.rope = read_rope(load, load.fields().object("rope_parameters"), attention.head_size);
  const std::vector<int32_t> windows = read_windows(load, [](int32_t i) { return i % 2 == 0; });
  return load_gemma(load, read_norms(load, NormKind::kRmsPlusOne), [&](const LayerName& layer) {
    attention.window = windows[layer.index];
    return separate_attention(load, attention, layer + "self_attn");
  });
}

void read_gemma3_outline(const Fields& fields, checkpoint::ModelConfig& config) {
  read_outline(fields, config);
  config.is_encoder = fields.flag("use_bidirectional_attention");
  if (config.is_encoder) config.can_generate = false;
}

Network load_gemma3(Loader& load) {
  const Fields& fields = load.fields();
  const NormStyle norms = read_norms(load, NormKind::kRmsPlusOne);
  AttentionConfig attention = read_gemma_attention(load);
  attention.sees_ahead = true;
  const Fields ropes = fields.object("rope_parameters");
  if (ropes.has("rope_type")) {
    fields.reject("rope_parameters", "Gemma 3 has them under full_attention and sliding_attention");
  }
  const auto full_rope = read_rope(load, ropes.object("full_attention"), attention.head_size);
  const auto sliding_rope =
      checkpoint::read_rope_config(fields, ropes.object("sliding_attention"), attention.head_size,
                                   fields.positive("rope_local_base_freq", 10000));
  const int32_t period = fields.size("sliding_window_pattern", 6);
  const std::vector<int32_t> windows =
      read_windows(load, [&](int32_t i) { return (i + 1) % period != 0; });
  return load_gemma(load, norms, [&](const LayerName& layer) {
    attention.window = windows[layer.index];
    // An encoder's window spans both sides.
    if (load.config().is_encoder && attention.window != 0)
      attention.window = attention.window / 2 + 1;
    attention.rope = attention.window != 0 ? sliding_rope : full_rope;
    return normalized_attention(load, attention, layer + "self_attn", norms);
  });
}

}  // namespace

Families gemma_families() {
  return {{.generating = {"Gemma2ForCausalLM"},
           .headless = {"Gemma2Model"},
           .defaults = R"({"tie_word_embeddings": true, "head_dim": 256, "sliding_window": 4096,
                           "attn_logit_softcapping": 50, "final_logit_softcapping": 30})",
           .load = load_gemma2},
          {.generating = {"Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"},
           .headless = {"Gemma3TextModel"},
           // The published multimodal files state only what differs from these.
           .defaults = R"({"tie_word_embeddings": true, "head_dim": 256, "sliding_window": 4096,
                           "rope_theta": 1e6, "vocab_size": 262208, "hidden_size": 2304,
                           "intermediate_size": 9216, "num_hidden_layers": 26,
                           "num_attention_heads": 8, "num_key_value_heads": 4,
                           "max_position_embeddings": 131072})",
           .unused = {"vision_tower", "multi_modal_projector"},
           .states_extended_context = true,
           .tool_parser = "functiongemma",
           .outline = read_gemma3_outline,
           .load = load_gemma3}};
}

}  // namespace relight::models
