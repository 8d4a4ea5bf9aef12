// Mistral and Ministral, which are Llama with a window; Mixtral, which has experts in place of each
// MLP; and Mistral Small 4, which follows DeepSeek. Mistral 3 adds a vision tower to any of them.

#include "worker/models/families/deepseek.h"
#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {
namespace {

Network load_mistral_with(Loader& load,
                          std::unique_ptr<Block> (*load_feed_forward)(Loader&, const LayerName&)) {
  const NormStyle norms = read_norms(load);
  AttentionConfig attention = read_attention(load);
  const std::vector<int32_t> windows = read_windows(load, [](int32_t) { return true; });
  return load_decoder(load, norms, [&](const LayerName& layer) {
    attention.window = windows[layer.index];
    auto mixer =
        load_attention(load, layer.index, separate_attention(load, attention, layer + "self_attn"));
    return load_llama_layer(load, layer, norms, std::move(mixer), load_feed_forward(load, layer));
  });
}

std::unique_ptr<Block> load_mistral_mlp(Loader& load, const LayerName& layer) {
  return load_llama_mlp(load, layer + "mlp");
}

std::unique_ptr<Block> load_mixtral_mixture(Loader& load, const LayerName& layer) {
  const ExpertsConfig experts = read_experts(load, "intermediate_size");
  const std::string module = layer + (load.has(layer + "mlp") ? "mlp" : "block_sparse_moe");
  return load_mixture(load, {.config = experts,
                             .router = module + ".gate",
                             .experts = find_experts(load, experts, module + ".experts")});
}

}  // namespace

Families mistral_families() {
  return {{.generating = {"MistralForCausalLM", "MinistralForCausalLM"},
           .headless = {"MistralModel"},
           .defaults = R"({"sliding_window": 4096, "num_key_value_heads": 8})",
           .tool_parser = "mistral",
           .reasoning_parser = "mistral",
           .load = [](Loader& load) { return load_mistral_with(load, load_mistral_mlp); }},
          {.generating = {"Ministral3ForCausalLM", "Mistral3ForConditionalGeneration/ministral3",
                          "Mistral3ForConditionalGeneration/mistral"},
           .headless = {"Ministral3Model"},
           .defaults = R"({"head_dim": 128, "num_key_value_heads": 8, "rms_norm_eps": 1e-5})",
           .unused = {"vision_tower", "multi_modal_projector"},
           .tool_parser = "mistral",
           .reasoning_parser = "mistral",
           .load = [](Loader& load) { return load_mistral_with(load, load_mistral_mlp); }},
          {.generating = {"Mistral4ForCausalLM", "Mistral3ForConditionalGeneration/mistral4"},
           .headless = {"Mistral4Model"},
           .defaults = R"({"q_lora_rank": 1024, "n_shared_experts": 1})",
           .unused = {"vision_tower", "multi_modal_projector"},
           .tool_parser = "mistral",
           .reasoning_parser = "mistral",
           .load = [](Loader& load) { return load_deepseek(load, backend::Scoring::kSoftmax); }},
          {.generating = {"MixtralForCausalLM"},
           .headless = {"MixtralModel"},
           .defaults = R"({"rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_key_value_heads": 8})",
           .tool_parser = "mistral",
           .reasoning_parser = "mistral",
           .load = [](Loader& load) { return load_mistral_with(load, load_mixtral_mixture); }}};
}

}  // namespace relight::models
