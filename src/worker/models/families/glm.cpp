// GLM 4.5 to 4.7, which have DeepSeek's experts, and 4.7 Flash, which has its attention too.

#include "worker/models/families/deepseek.h"
#include "worker/models/family.h"
#include "worker/models/parts/attention.h"

namespace relight::models {
namespace {

std::unique_ptr<Layer> load_glm_layer(Loader& load, const LayerName& layer) {
  const NormStyle norms = read_norms(load);
  AttentionConfig attention = read_attention(load);
  attention.output_bias = false;
  const std::string module = layer + "self_attn";
  auto mixer = load_attention(load, layer.index,
                              load.fields().flag("use_qk_norm")
                                  ? normalized_attention(load, attention, module, norms)
                                  : separate_attention(load, attention, module));
  return load_llama_layer(load, layer, norms, std::move(mixer),
                          load_deepseek_feed_forward(load, layer));
}

Network load_glm(Loader& load) {
  return load_decoder(load, read_norms(load),
                      [&](const LayerName& layer) { return load_glm_layer(load, layer); });
}

MtpParts load_glm_mtp(Loader& load) {
  return load_next_layer_as_mtp(
      load, [&](const LayerName& layer) { return load_glm_layer(load, layer); });
}

}  // namespace

Families glm_families() {
  return {{.generating = {"Glm4MoeForCausalLM"},
           .headless = {"Glm4MoeModel"},
           .defaults = R"({"partial_rotary_factor": 0.5, "rms_norm_eps": 1e-5,
                           "n_shared_experts": 1, "first_k_dense_replace": 1,
                           "num_nextn_predict_layers": 1})",
           .tool_parser = "glm47",
           .reasoning_parser = "glm45",
           .load = load_glm,
           .load_mtp = load_glm_mtp},
          {.generating = {"Glm4MoeLiteForCausalLM"},
           .headless = {"Glm4MoeLiteModel"},
           .defaults = R"({"q_lora_rank": 768, "routed_scaling_factor": 1.8, "rms_norm_eps": 1e-5,
                           "n_shared_experts": 1, "first_k_dense_replace": 1,
                           "num_nextn_predict_layers": 1})",
           .tool_parser = "glm47",
           .reasoning_parser = "glm45",
           .load = [](Loader& load) { return load_deepseek(load, backend::Scoring::kSigmoid); },
           .load_mtp = load_deepseek_mtp}};
}

}  // namespace relight::models
