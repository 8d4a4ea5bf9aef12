// Granite: Llama with four multipliers, dense or with experts.

#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {
namespace {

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

Network load_granite(Loader& load, bool has_experts) {
  const Fields& fields = load.fields();
  const NormStyle norms = read_norms(load);
  AttentionConfig attention = read_attention(load);
  attention.scale = fields.positive("attention_multiplier", 1);
  const backend::Join join{static_cast<float>(fields.positive("residual_multiplier", 1))};
  Network network = load_decoder(load, norms, [&](const LayerName& layer) {
    auto mixer =
        load_attention(load, layer.index, separate_attention(load, attention, layer + "self_attn"));
    return load_llama_layer(load, layer, norms, std::move(mixer),
                            has_experts ? load_mixture(load, granite_mixture(load, layer))
                                        : load_llama_mlp(load, layer + "mlp"),
                            join);
  });
  network.embedding_scale = fields.positive("embedding_multiplier", 1);
  network.final_join = join;
  network.head.scale = 1 / fields.positive("logits_scaling", 1);
  return network;
}

}  // namespace

Families granite_families() {
  return {{.generating = {"GraniteForCausalLM"},
           .headless = {"GraniteModel"},
           .tool_parser = "granite",
           .load = [](Loader& load) { return load_granite(load, /*has_experts=*/false); }},
          {.generating = {"GraniteMoeForCausalLM"},
           .headless = {"GraniteMoeModel"},
           .tool_parser = "granite",
           .load = [](Loader& load) { return load_granite(load, /*has_experts=*/true); }}};
}

}  // namespace relight::models
