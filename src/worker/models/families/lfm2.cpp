// LFM2 and LFM2.5, dense or with experts: most layers mix with a gated short convolution.

#include <algorithm>

#include "common/base/numeric.h"
#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/convolution.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {
namespace {

// The dense models state a width that is still to be scaled and rounded.
int32_t read_lfm2_width(const Fields& fields) {
  const int32_t stated =
      fields.size(fields.has("block_ff_dim") ? "block_ff_dim" : "intermediate_size");
  if (!fields.flag("block_auto_adjust_ff_dim")) return stated;
  const auto width = static_cast<int32_t>(int64_t{2} * stated / 3);
  if (!fields.has("block_ffn_dim_multiplier")) return width;
  const double scaled = width * fields.positive("block_ffn_dim_multiplier");
  return round_up(static_cast<int32_t>(std::min<double>(scaled, kWidestRow)),
                  fields.size("block_multiple_of", 256));
}

std::unique_ptr<Block> load_lfm2_attention(Loader& load, const LayerName& layer, NormStyle norms) {
  const AttentionConfig config = read_attention(load);
  AttentionTensors tensors = separate_attention(load, config, layer + "self_attn");
  tensors.output.stored.module = layer + "self_attn.out_proj";
  tensors.query_norm = load.norm(layer + "self_attn.q_layernorm", norms, config.head_size);
  tensors.key_norm = load.norm(layer + "self_attn.k_layernorm", norms, config.head_size);
  return load_attention(load, layer.index, tensors);
}

std::unique_ptr<Block> load_lfm2_convolution(Loader& load, const LayerName& layer) {
  const int64_t hidden = load.config().hidden_size;
  const bool biased = load.fields().flag("conv_bias");
  return load_short_convolution(
      load, layer.index,
      {.input = {layer + "conv.in_proj", 3 * hidden, hidden, biased},
       .convolution = {layer + "conv.conv", hidden, read_taps(load, "conv_L_cache"), biased},
       .output = {layer + "conv.out_proj", hidden, hidden, biased}});
}

std::unique_ptr<Block> load_lfm2_feed_forward(Loader& load, const LayerName& layer) {
  const Fields& fields = load.fields();
  const std::string module = layer + "feed_forward";
  if (layer.index < fields.integer("num_dense_layers", 0, kMostLayers, kMostLayers)) {
    return load_mlp(load, numbered_mlp(load, module, read_lfm2_width(fields)), Activation::kSilu);
  }
  ExpertsConfig experts = read_experts(load, "moe_intermediate_size");
  experts.scoring = backend::Scoring::kSigmoid;
  experts.renormalize = fields.flag("norm_topk_prob", true);
  experts.epsilon = 1e-6F;
  experts.scale = fields.positive("routed_scaling_factor", 1);
  return load_mixture(
      load, {.config = experts,
             .router = module + ".gate",
             .experts = find_experts(load, experts, module + ".experts"),
             .choice_bias = fields.flag("use_expert_bias", true) ? module + ".expert_bias" : ""});
}

Network load_lfm2(Loader& load) {
  const Fields& fields = load.fields();
  const NormStyle norms{.epsilon = static_cast<float>(fields.positive("norm_eps", 1e-5))};
  const std::vector<int32_t> attending = fields.indices("full_attn_idxs");
  const std::vector<std::string> types =
      read_layer_types(load, {"full_attention", "conv"}, [&](int32_t i) -> std::string_view {
        const bool attends = !fields.has("full_attn_idxs") || std::ranges::count(attending, i) > 0;
        return attends ? "full_attention" : "conv";
      });
  const auto load_layer = [&](const LayerName& layer) {
    return make_layer(
        layer, {.mixer = {load.norm(layer + "operator_norm", norms),
                          types[layer.index] == "conv" ? load_lfm2_convolution(load, layer)
                                                       : load_lfm2_attention(load, layer, norms)},
                .feed_forward = {load.norm(layer + "ffn_norm", norms),
                                 load_lfm2_feed_forward(load, layer)}});
  };
  return load_decoder(load, norms, load_layer, {.final_norm = "embedding_norm"});
}

}  // namespace

Families lfm2_families() {
  return {{.generating = {"Lfm2ForCausalLM"},
           .headless = {"Lfm2Model"},
           .defaults = R"({"tie_word_embeddings": true, "rope_theta": 1e6, "conv_L_cache": 3,
                           "block_auto_adjust_ff_dim": true, "block_ffn_dim_multiplier": 1})",
           .aliases = {{"tie_embedding", "tie_word_embeddings"}},
           .tool_parser = "lfm2",
           .reasoning_parser = "qwen3",
           .load = load_lfm2},
          {.generating = {"Lfm2MoeForCausalLM"},
           .headless = {"Lfm2MoeModel"},
           .defaults = R"({"tie_word_embeddings": true, "rope_theta": 1e6, "conv_L_cache": 3,
                           "num_dense_layers": 2})",
           .aliases = {{"tie_embedding", "tie_word_embeddings"}},
           .tool_parser = "lfm2",
           .reasoning_parser = "qwen3",
           .load = load_lfm2}};
}

}  // namespace relight::models
