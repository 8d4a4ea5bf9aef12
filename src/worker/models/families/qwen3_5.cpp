// Qwen3.5 and 3.6, dense or with experts, and Qwen3-Next: three layers in four are gated delta
// nets.

#include "worker/models/families/qwen.h"
#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"
#include "worker/models/parts/recurrence.h"

namespace relight::models {
namespace {

constexpr RecurrenceKeys kDeltaNetKeys{.heads = "linear_num_value_heads",
                                       .key_heads = "linear_num_key_heads",
                                       .key_size = "linear_key_head_dim",
                                       .value_size = "linear_value_head_dim",
                                       .taps = "linear_conv_kernel_dim",
                                       .activation = "hidden_act"};

constexpr std::string_view kQwen35Defaults = R"({
    "head_dim": 256, "partial_rotary_factor": 0.25, "norm_topk_prob": true,
    "linear_num_value_heads": 32, "linear_num_key_heads": 16, "linear_key_head_dim": 128,
    "linear_value_head_dim": 128, "linear_conv_kernel_dim": 4})";

std::unique_ptr<Block> load_gated_attention(Loader& load, const LayerName& layer, NormStyle norms) {
  AttentionConfig attention = read_attention(load);
  attention.gated_queries = true;
  if (load.fields().has("vision_config")) read_picture_axes(load, 11, 10, attention.rope);
  return load_attention(load, layer.index,
                        normalized_attention(load, attention, layer + "self_attn", norms));
}

std::unique_ptr<Layer> load_qwen3_5_layer(Loader& load, const LayerName& layer, NormStyle norms,
                                          std::unique_ptr<Block> mixer, bool has_experts) {
  auto feed_forward =
      has_experts
          ? load_qwen_mixture(load, layer, load.fields().size("shared_expert_intermediate_size"))
          : load_llama_mlp(load, layer + "mlp");
  return load_llama_layer(load, layer, norms, std::move(mixer), std::move(feed_forward));
}

template <bool kHasExperts>
MtpParts load_qwen3_5_mtp(Loader& load) {
  const NormStyle norms = read_norms(load, NormKind::kRmsPlusOne);
  const LayerName layer{load.config().layers, "mtp.layers.0."};
  MtpParts parts{.token_norm = load.norm("mtp.pre_fc_norm_embedding", norms),
                 .state_norm = load.norm("mtp.pre_fc_norm_hidden", norms),
                 .projection = "mtp.fc",
                 .final_norm = load.norm("mtp.norm", norms)};
  parts.layers.push_back(load_qwen3_5_layer(load, layer, norms,
                                            load_gated_attention(load, layer, norms), kHasExperts));
  return parts;
}

Network load_qwen3_5(Loader& load, bool has_experts) {
  const Fields& fields = load.fields();
  const NormStyle norms = read_norms(load, NormKind::kRmsPlusOne);
  const RecurrenceConfig delta_net = read_recurrence(load, kDeltaNetKeys, norms);
  if (!fields.flag("attn_output_gate", true)) {
    fields.reject("attn_output_gate", "this architecture always gates its attention");
  }
  if (const std::string gate = fields.text("output_gate_type", "silu");
      gate != "silu" && gate != "swish") {
    fields.reject("output_gate_type", "Relight's delta nets gate with SiLU");
  }

  const int32_t period = fields.size("full_attention_interval", 4);
  const std::vector<std::string> types = read_layer_types(
      load, {"full_attention", "linear_attention"}, [&](int32_t i) -> std::string_view {
        return (i + 1) % period == 0 ? "full_attention" : "linear_attention";
      });

  return load_decoder(load, norms, [&](const LayerName& layer) {
    auto mixer = types[layer.index] == "linear_attention"
                     ? load_delta_net(load, layer.index, delta_net, layer + "linear_attn")
                     : load_gated_attention(load, layer, norms);
    return load_qwen3_5_layer(load, layer, norms, std::move(mixer), has_experts);
  });
}

Network load_dense_qwen3_5(Loader& load) { return load_qwen3_5(load, /*has_experts=*/false); }
Network load_sparse_qwen3_5(Loader& load) { return load_qwen3_5(load, /*has_experts=*/true); }

}  // namespace

Families qwen3_5_families() {
  return {{.generating = {"Qwen3_5ForConditionalGeneration", "Qwen3_5ForCausalLM"},
           .headless = {"Qwen3_5Model", "Qwen3_5TextModel"},
           .defaults = kQwen35Defaults,
           .unused = {"visual", "mtp"},
           .tool_parser = "qwen3_coder",
           .reasoning_parser = "qwen3",
           .load = load_dense_qwen3_5,
           .load_mtp = load_qwen3_5_mtp<false>},
          {.generating = {"Qwen3_5MoeForConditionalGeneration", "Qwen3_5MoeForCausalLM"},
           .headless = {"Qwen3_5MoeModel", "Qwen3_5MoeTextModel"},
           .defaults = kQwen35Defaults,
           .unused = {"visual", "mtp"},
           .tool_parser = "qwen3_coder",
           .reasoning_parser = "qwen3",
           .load = load_sparse_qwen3_5,
           .load_mtp = load_qwen3_5_mtp<true>},
          {.generating = {"Qwen3NextForCausalLM"},
           .headless = {"Qwen3NextModel"},
           .defaults = kQwen35Defaults,
           .unused = {"mtp"},
           .tool_parser = "hermes",
           .reasoning_parser = "qwen3",
           .load = load_sparse_qwen3_5,
           .load_mtp = load_qwen3_5_mtp<true>}};
}

}  // namespace relight::models
