// DeepSeek V3 and R1, Kimi K2, and the language model of Kimi K2.5.

#include "worker/models/families/deepseek.h"

#include <algorithm>

#include "worker/models/family.h"
#include "worker/models/parts/latent_attention.h"

namespace relight::models {
namespace {

bool has_experts(const Loader& load, int32_t layer) {
  const Fields& fields = load.fields();
  if (fields.size("moe_layer_freq", 1) != 1) fields.reject("moe_layer_freq", "it must be 1");
  const std::vector<std::string> types = fields.texts("mlp_layer_types");
  if (types.empty() || layer == load.config().layers)
    return layer >= fields.integer("first_k_dense_replace", 0, kMostLayers, 0);
  if (std::ssize(types) != load.config().layers ||
      (types[layer] != "dense" && types[layer] != "sparse")) {
    fields.reject("mlp_layer_types", "it must say dense or sparse for each layer");
    return false;
  }
  return types[layer] == "sparse";
}

std::unique_ptr<Layer> load_deepseek_layer(Loader& load, const LayerName& layer,
                                           backend::Scoring scoring) {
  auto mixer =
      load_latent_attention(load, layer.index, read_latent_attention(load), layer + "self_attn");
  return load_llama_layer(load, layer, read_norms(load), std::move(mixer),
                          load_deepseek_feed_forward(load, layer, scoring));
}

Network load_deepseek_v3(Loader& load) { return load_deepseek(load, backend::Scoring::kSigmoid); }

constexpr std::string_view kDeepseekDefaults = R"({
    "q_lora_rank": 1536, "n_group": 8, "topk_group": 4, "n_shared_experts": 1,
    "first_k_dense_replace": 3, "routed_scaling_factor": 2.5, "num_nextn_predict_layers": 1})";

}  // namespace

std::unique_ptr<Block> load_deepseek_feed_forward(Loader& load, const LayerName& layer,
                                                  backend::Scoring scoring) {
  const std::string module = layer + "mlp";
  if (!has_experts(load, layer.index)) return load_llama_mlp(load, module);

  const Fields& fields = load.fields();
  const bool sigmoid = scoring == backend::Scoring::kSigmoid;
  const std::string_view function = sigmoid ? "sigmoid" : "softmax";
  if (fields.text("scoring_func", function) != function) {
    fields.reject("scoring_func", fmt::format("this architecture scores by {}", function));
  }
  ExpertsConfig experts = read_grouped_experts(load);
  experts.scoring = scoring;
  experts.activation = read_activation(load);
  MixtureTensors tensors{.config = experts,
                         .router = module + ".gate",
                         .experts = find_experts(load, experts, module + ".experts")};
  if (sigmoid) tensors.choice_bias = module + ".gate.e_score_correction_bias";
  const int32_t most_shared = Fields::kLargest / std::max(experts.width, 1);
  if (const int32_t shared = fields.integer("n_shared_experts", 0, most_shared, 0); shared > 0) {
    tensors.shared = {.expert =
                          separate_mlp(load, module + ".shared_experts", shared * experts.width)};
  }
  return load_mixture(load, tensors);
}

Network load_deepseek(Loader& load, backend::Scoring scoring) {
  // Some files of DeepSeek V3.2 and its kin state V3's class.
  if (load.fields().has("index_topk"))
    load.fields().reject("index_topk", "Relight has no sparse indexer");
  const auto load_layer = [&](const LayerName& layer) {
    return load_deepseek_layer(load, layer, scoring);
  };
  // transformers 5.27 renames Kimi K2.5's layers when it saves them.
  const bool renamed = load.has("language_model.model.blocks");
  return load_decoder(load, read_norms(load), load_layer,
                      {.layers = renamed ? "blocks" : "layers"});
}

MtpParts load_next_layer_as_mtp(Loader& load,
                                FunctionRef<std::unique_ptr<Layer>(const LayerName&)> load_layer) {
  if (load.fields().integer("num_nextn_predict_layers", 0, kMostLayers) == 0) {
    load.fields().reject("num_nextn_predict_layers", "the method mtp needs such a layer");
  }
  const NormStyle norms = read_norms(load);
  const int32_t index = load.config().layers;
  const std::string name = fmt::format("layers.{}", index);
  const std::string root = load.find_root({"model.", "language_model.model."}, name);
  const LayerName layer{index, root + name + '.', root};
  MtpParts parts{.token_norm = load.norm(layer + "enorm", norms),
                 .state_norm = load.norm(layer + "hnorm", norms),
                 .projection = layer + "eh_proj",
                 .final_norm = load.norm(layer + "shared_head.norm", norms)};
  parts.layers.push_back(load_layer(layer));
  return parts;
}

MtpParts load_deepseek_mtp(Loader& load) {
  return load_next_layer_as_mtp(load, [&](const LayerName& layer) {
    return load_deepseek_layer(load, layer, backend::Scoring::kSigmoid);
  });
}

Families deepseek_families() {
  return {{.generating = {"KimiK25ForConditionalGeneration", "Kimi_K25ForConditionalGeneration",
                          "DeepseekV3ForCausalLM/kimi_k2"},
           .defaults = kDeepseekDefaults,
           .unused = {"vision_tower", "mm_projector"},
           .tool_parser = "kimi_k2",
           .reasoning_parser = "kimi_k2",
           .load = load_deepseek_v3,
           .load_mtp = load_deepseek_mtp},
          {.generating = {"DeepseekV3ForCausalLM"},
           .headless = {"DeepseekV3Model"},
           .defaults = kDeepseekDefaults,
           .tool_parser = "deepseek_v3",
           .reasoning_parser = "deepseek_r1",
           .load = load_deepseek_v3,
           .load_mtp = load_deepseek_mtp}};
}

}  // namespace relight::models
