// Granite's mixture of experts.

#include "worker/models/decoder.h"

namespace relight::models {
namespace {

MixtureTensors mixture_tensors(const Loader& load, const std::string& module) {
  if (load.has(module + ".input_linear")) {
    return {.router = module + ".router.layer",
            .experts = stacked_experts(load.config(), module + ".input_linear",
                                       module + ".output_linear")};
  }
  return {.router = module + (load.has(module + ".router.layer") ? ".router.layer" : ".router"),
          .experts = find_experts(load, module + ".experts")};
}

}  // namespace

Network load_granite_moe(Loader& load) {
  return load_decoder(load, [&](const LayerName& layer) {
    return load_llama_layer(load, layer, separate_attention(load.config(), layer + "self_attn"),
                            load_mixture(load, mixture_tensors(load, layer + "block_sparse_moe")));
  });
}

}  // namespace relight::models
