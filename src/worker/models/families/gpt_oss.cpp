// gpt-oss: attention with sinks, and experts that have biases and a clamped SwiGLU.

#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {
namespace {

// Both tensors are [experts, inputs, outputs], and gates alternate with the rows that they gate.
std::vector<MlpTensors> gpt_oss_experts(const Loader& load, const ExpertsConfig& config,
                                        const std::string& module) {
  std::vector<MlpTensors> experts =
      stacked_experts(load, config, module + ".gate_up_proj", module + ".down_proj");
  for (MlpTensors& expert : experts) {
    for (Projection* part : {&*expert.gate, &expert.up, &expert.down}) {
      part->stored.transposed = part->biased = true;
    }
    expert.gate->stored.interleaved_rows = expert.up.stored.interleaved_rows =
        int64_t{2} * config.width;
  }
  return experts;
}

Network load_gpt_oss(Loader& load) {
  const Fields& fields = load.fields();
  const NormStyle norms = read_norms(load);
  AttentionConfig attention = read_attention(load);
  const std::vector<int32_t> windows = read_windows(load, [](int32_t i) { return i % 2 == 0; });
  ExpertsConfig experts = read_experts(load, "intermediate_size");
  experts.activation =
      Activation(Activation::kClampedSwiglu, fields.positive("swiglu_alpha", 1.702),
                 fields.positive("swiglu_limit", 7));

  return load_decoder(load, norms, [&](const LayerName& layer) {
    attention.window = windows[layer.index];
    AttentionTensors tensors = separate_attention(load, attention, layer + "self_attn");
    tensors.has_sinks = true;
    auto mixer = load_attention(load, layer.index, tensors);
    return load_llama_layer(
        load, layer, norms, std::move(mixer),
        load_mixture(load, {.config = experts,
                            .router = layer + "mlp.router",
                            .experts = gpt_oss_experts(load, experts, layer + "mlp.experts"),
                            .router_is_biased = true}));
  });
}

}  // namespace

Families gpt_oss_families() {
  return {{.generating = {"GptOssForCausalLM"},
           .headless = {"GptOssModel"},
           .defaults = R"({"attention_bias": true, "head_dim": 64, "sliding_window": 128,
                           "rms_norm_eps": 1e-5, "rope_theta": 150000})",
           .tool_parser = "openai",
           .reasoning_parser = "openai_gptoss",
           .load = load_gpt_oss}};
}

}  // namespace relight::models
