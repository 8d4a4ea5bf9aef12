// Granite: Llama with four multipliers, dense or with experts. Granite 4 has Mamba2 in most layers.

#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"
#include "worker/models/parts/recurrence.h"

namespace relight::models {
namespace {

using LoadGraniteBlock = FunctionRef<std::unique_ptr<Block>(const LayerName&)>;

constexpr RecurrenceKeys kGraniteKeys{.heads = "mamba_n_heads",
                                      .key_heads = "mamba_n_groups",
                                      .key_size = "mamba_d_state",
                                      .taps = "mamba_d_conv",
                                      .activation = "hidden_act"};

std::unique_ptr<Block> load_granite_attention(Loader& load, const LayerName& layer,
                                              bool has_rope = true) {
  AttentionConfig attention = read_attention(load);
  attention.scale = load.fields().positive("attention_multiplier", 1);
  if (!has_rope) attention.rope = {};
  return load_attention(load, layer.index,
                        separate_attention(load, attention, layer + "self_attn"));
}

MixtureTensors granite_mixture(const Loader& load, const LayerName& layer) {
  const ExpertsConfig experts = read_experts(load, "intermediate_size");
  const std::string module = layer + "block_sparse_moe";
  return {.config = experts,
          .router = module + (load.has(module + ".router.layer") ? ".router.layer" : ".router"),
          .experts = load.has(module + ".input_linear")
                         ? stacked_experts(load, experts, module + ".input_linear",
                                           module + ".output_linear")
                         : find_experts(load, experts, module + ".experts")};
}

Network load_granite_with(Loader& load, LoadGraniteBlock load_mixer,
                          LoadGraniteBlock load_feed_forward) {
  const Fields& fields = load.fields();
  const NormStyle norms = read_norms(load);
  const backend::Join join{static_cast<float>(fields.positive("residual_multiplier", 1))};
  Network network = load_decoder(load, norms, [&](const LayerName& layer) {
    auto mixer = load_mixer(layer);
    return load_llama_layer(load, layer, norms, std::move(mixer), load_feed_forward(layer), join);
  });
  network.embedding_scale = fields.positive("embedding_multiplier", 1);
  network.final_join = join;
  network.head.scale = 1 / fields.positive("logits_scaling", 1);
  return network;
}

Network load_granite(Loader& load) {
  return load_granite_with(
      load, [&](const LayerName& layer) { return load_granite_attention(load, layer); },
      [&](const LayerName& layer) { return load_llama_mlp(load, layer + "mlp"); });
}

Network load_granite_moe(Loader& load) {
  return load_granite_with(
      load, [&](const LayerName& layer) { return load_granite_attention(load, layer); },
      [&](const LayerName& layer) { return load_mixture(load, granite_mixture(load, layer)); });
}

// The shared MLP, alone or beside experts.
std::unique_ptr<Block> load_granite4_feed_forward(Loader& load, const LayerName& layer) {
  const int64_t hidden = load.config().hidden_size;
  const int64_t width = load.fields().size("shared_intermediate_size");
  const MlpTensors shared = fused_mlp({layer + "shared_mlp.input_linear", 2 * width, hidden},
                                      {layer + "shared_mlp.output_linear", hidden, width});
  if (!load.fields().is_set("num_local_experts")) {
    return load_mlp(load, shared, read_activation(load));
  }
  MixtureTensors tensors = granite_mixture(load, layer);
  tensors.shared = {.expert = shared};
  return load_mixture(load, tensors);
}

Network load_granite4(Loader& load) {
  const Fields& fields = load.fields();
  const int64_t width = int64_t{load.config().hidden_size} * fields.size("mamba_expand");
  RecurrenceConfig mamba = read_recurrence(load, kGraniteKeys, read_norms(load), width);
  mamba.convolution_bias = fields.flag("mamba_conv_bias", true);
  mamba.projection_bias = fields.flag("mamba_proj_bias");
  read_step_limits(load, "time_step_limit", mamba);
  const bool has_rope = fields.text("position_embedding_type", "nope") == "rope";
  const std::vector<std::string> types =
      read_layer_types(load, {"full_attention", "linear_attention"},
                       [](int32_t) -> std::string_view { return "linear_attention"; });
  return load_granite_with(
      load,
      [&](const LayerName& layer) {
        return types[layer.index] == "linear_attention"
                   ? load_mamba2(load, layer.index, mamba, layer + "mamba")
                   : load_granite_attention(load, layer, has_rope);
      },
      [&](const LayerName& layer) { return load_granite4_feed_forward(load, layer); });
}

}  // namespace

Families granite_families() {
  return {{.generating = {"GraniteForCausalLM"},
           .headless = {"GraniteModel"},
           .tool_parser = "granite",
           .load = load_granite},
          {.generating = {"GraniteMoeForCausalLM"},
           .headless = {"GraniteMoeModel"},
           .tool_parser = "granite",
           .load = load_granite_moe},
          {.generating = {"GraniteMoeHybridForCausalLM"},
           .headless = {"GraniteMoeHybridModel"},
           .defaults = R"({"num_local_experts": 8, "shared_intermediate_size": 1024,
                           "mamba_expand": 2, "mamba_n_heads": 128, "mamba_n_groups": 1,
                           "mamba_d_state": 256, "mamba_d_conv": 4})",
           .aliases = {{"layers_block_type", "layer_types"}},
           .tool_parser = "granite4",
           .load = load_granite4}};
}

}  // namespace relight::models
