// Qwen 2 and 3, dense or with experts, and the language model of Qwen3-VL.

#include "worker/models/families/qwen.h"

#include <algorithm>

#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {
namespace {

struct QwenKind {
  bool is_second = false;  // Qwen 2 has biases where Qwen 3 has norms.
  bool has_experts = false;
  bool sees = false;
};

std::vector<int32_t> read_qwen_windows(const Loader& load, QwenKind kind) {
  const Fields& fields = load.fields();
  if (!fields.flag("use_sliding_window")) return std::vector<int32_t>(load.config().layers);
  const int32_t border = fields.integer("max_window_layers", 0, kMostLayers, 28);
  return read_windows(load, [&](int32_t layer) {
    if (!kind.has_experts) return layer >= border;
    return !kind.is_second || (layer % 2 == 0 && layer < border);
  });
}

Network load_qwen(Loader& load, QwenKind kind) {
  const Fields& fields = load.fields();
  const NormStyle norms = read_norms(load);
  AttentionConfig attention = read_attention(load);
  if (kind.sees) read_picture_axes(load, 20, 20, attention.rope);
  if (kind.is_second) {
    attention.qkv_bias = !kind.has_experts || fields.flag("qkv_bias", true);
    attention.output_bias = false;
  }
  const std::vector<int32_t> windows = read_qwen_windows(load, kind);
  const int32_t shared_width =
      kind.is_second && kind.has_experts
          ? fields.integer("shared_expert_intermediate_size", 0, Fields::kLargest)
          : 0;
  return load_decoder(load, norms, [&](const LayerName& layer) {
    attention.window = windows[layer.index];
    const std::string module = layer + "self_attn";
    auto mixer =
        load_attention(load, layer.index,
                       kind.is_second ? separate_attention(load, attention, module)
                                      : normalized_attention(load, attention, module, norms));
    return load_llama_layer(load, layer, norms, std::move(mixer),
                            kind.has_experts ? load_qwen_mixture(load, layer, shared_width)
                                             : load_llama_mlp(load, layer + "mlp"));
  });
}

}  // namespace

std::unique_ptr<Block> load_qwen_mixture(Loader& load, const LayerName& layer,
                                         int32_t shared_width) {
  const Fields& fields = load.fields();
  if ((layer.index + 1) % fields.size("decoder_sparse_step", 1) != 0 ||
      std::ranges::count(fields.indices("mlp_only_layers"), layer.index) > 0) {
    return load_llama_mlp(load, layer + "mlp");
  }
  ExpertsConfig experts = read_experts(load, "moe_intermediate_size");
  experts.renormalize = fields.flag("norm_topk_prob");
  MixtureTensors tensors{.config = experts,
                         .router = layer + "mlp.gate",
                         .experts = find_experts(load, experts, layer + "mlp.experts")};
  if (shared_width > 0) {
    tensors.shared = {.expert = separate_mlp(load, layer + "mlp.shared_expert", shared_width),
                      .gate = layer + "mlp.shared_expert_gate"};
  }
  return load_mixture(load, tensors);
}

void read_picture_axes(const Loader& load, int32_t down, int32_t across,
                       checkpoint::RopeConfig& rope) {
  const Fields& fields = load.fields();
  // --hf-overrides may have scaled the RoPE under the other key.
  for (const std::string_view key : {"rope_parameters", "rope_scaling"}) {
    const Fields parameters = fields.object(key);
    const std::vector<int32_t> sections = parameters.indices("mrope_section");
    if (sections.size() == 3) {
      down = sections[1];
      across = sections[2];
    } else if (!sections.empty()) {
      parameters.reject("mrope_section", "it must hold three numbers");
    }
  }
  rope.pairs_down = down;
  rope.pairs_across = across;
}

Families qwen_families() {
  return {
      {.generating = {"Qwen2ForCausalLM"},
       .headless = {"Qwen2Model"},
       .defaults = R"({"sliding_window": 4096})",
       .tool_parser = "hermes",
       .load = [](Loader& load) { return load_qwen(load, {.is_second = true}); }},
      {.generating = {"Qwen2MoeForCausalLM"},
       .headless = {"Qwen2MoeModel"},
       .defaults = R"({"sliding_window": 4096})",
       .tool_parser = "hermes",
       .load =
           [](Loader& load) { return load_qwen(load, {.is_second = true, .has_experts = true}); }},
      {.generating = {"Qwen3ForCausalLM"},
       .headless = {"Qwen3Model"},
       .defaults = R"({"sliding_window": 4096, "head_dim": 128})",
       .tool_parser = "hermes",
       .reasoning_parser = "qwen3",
       .load = [](Loader& load) { return load_qwen(load, {}); }},
      {.generating = {"Qwen3MoeForCausalLM"},
       .headless = {"Qwen3MoeModel"},
       .defaults = R"({"sliding_window": 4096})",
       .tool_parser = "hermes",
       .reasoning_parser = "qwen3",
       .load = [](Loader& load) { return load_qwen(load, {.has_experts = true}); }},
      {.generating = {"Qwen3VLForConditionalGeneration"},
       .defaults = R"({"head_dim": 128, "rope_theta": 5e5})",
       .unused = {"visual"},
       .tool_parser = "hermes",
       .reasoning_parser = "qwen3",
       .load = [](Loader& load) { return load_qwen(load, {.sees = true}); }},
      {.generating = {"Qwen3VLMoeForConditionalGeneration"},
       .defaults = R"({"rope_theta": 5e5, "norm_topk_prob": true})",
       .unused = {"visual"},
       .tool_parser = "hermes",
       .reasoning_parser = "qwen3",
       .load = [](Loader& load) { return load_qwen(load, {.has_experts = true, .sees = true}); }}};
}

}  // namespace relight::models
