// The language model of Muse Glimmer: Gemma's layers, with gated attention and with RoPE only in
// some of them.

#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {
namespace {

bool is_global_in_muse(const Loader& load, int32_t layer) {
  return (load.config().layers - 1 - layer) % 4 == 0;
}

// layer_rope_theta has a 0 for each layer that does not.
bool rotates_in_muse(const Loader& load, int32_t layer, double theta) {
  const std::vector<double> thetas = load.fields().numbers("layer_rope_theta");
  if (thetas.empty()) return !is_global_in_muse(load, layer);
  if (std::ssize(thetas) != load.config().layers ||
      (thetas[layer] != 0 && thetas[layer] != theta)) {
    load.fields().reject("layer_rope_theta", "it must be rope_theta or 0 for each layer");
    return false;
  }
  return thetas[layer] != 0;
}

Network load_muse(Loader& load) {
  const Fields& fields = load.fields();
  const NormStyle before = read_norms(load, NormKind::kRmsPlusOne);
  const NormStyle after{NormKind::kRmsPlusOne,
                        static_cast<float>(fields.positive("post_norm_eps"))};
  const int32_t width = fields.size("intermediate_size");
  const Activation activation = read_activation(load, "hidden_activation");
  AttentionConfig attention = read_attention(load);
  attention.scale *= fields.positive("qk_scale_factor");
  const std::vector<int32_t> windows =
      read_windows(load, [&](int32_t i) { return !is_global_in_muse(load, i); });

  Network network = load_decoder(load, read_norms(load), [&](const LayerName& layer) {
    AttentionTensors tensors = separate_attention(load, attention, layer + "self_attn");
    tensors.gate.emplace(layer + "self_attn.gate_proj", attention.query_width(),
                         load.config().hidden_size);
    tensors.config.window = windows[layer.index];
    if (!rotates_in_muse(load, layer.index, attention.rope.theta)) tensors.config.rope = {};
    tensors.query_norm = tensors.key_norm = load.bare_norm(before.epsilon, attention.head_size);
    return make_layer(
        layer,
        {.mixer = {load.norm(layer + "input_layernorm", before),
                   load_attention(load, layer.index, tensors),
                   load.norm(layer + "post_attention_layernorm", after)},
         .feed_forward = {load.norm(layer + "pre_feedforward_layernorm", before),
                          load_mlp(load, separate_mlp(load, layer + "mlp", width), activation),
                          load.norm(layer + "post_feedforward_layernorm", after)}});
  });
  network.embedding_norm = load.bare_norm(before.epsilon, load.config().hidden_size);
  network.head.scale = fields.positive("output_multiplier");
  network.head.softcap = fields.positive("final_logit_softcapping");
  return network;
}

}  // namespace

Families muse_families() {
  return {{.generating = {"MuseGlimmerForConditionalGeneration", "MuseGlimmerForCausalLM"},
           .headless = {"MuseGlimmerTextModel"},
           .defaults = R"({"head_dim": 128, "sliding_window": 2048, "rms_norm_eps": 1e-5,
                           "post_norm_eps": 1e-8, "qk_scale_factor": 3.87,
                           "output_multiplier": 0.19611613513818404,
                           "final_logit_softcapping": 20})",
           .unused = {"vision_tower", "vision_adapter", "vision_projection"},
           .tool_parser = "muse_glimmer",
           .reasoning_parser = "muse_glimmer",
           .load = load_muse}};
}

}  // namespace relight::models
