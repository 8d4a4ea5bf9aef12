// Llama, also as the language model of SmolVLM and Idefics 3.

#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {
namespace {

Network load_llama(Loader& load) {
  const NormStyle norms = read_norms(load);
  const AttentionConfig attention = read_attention(load);
  return load_decoder(load, norms, [&](const LayerName& layer) {
    auto mixer =
        load_attention(load, layer.index, separate_attention(load, attention, layer + "self_attn"));
    return load_llama_layer(load, layer, norms, std::move(mixer),
                            load_llama_mlp(load, layer + "mlp"));
  });
}

}  // namespace

Families llama_families() {
  return {
      {.generating = {"LlamaForCausalLM", "LLaMAForCausalLM"},
       .headless = {"LlamaModel"},
       .defaults = R"({"max_position_embeddings": 2048})",
       .tool_parser = "llama3_json",
       .load = load_llama},
      {.generating = {"Idefics3ForConditionalGeneration/llama",
                      "SmolVLMForConditionalGeneration/llama"},
       .defaults =
           R"({"max_position_embeddings": 2048, "num_attention_heads": 32, "hidden_size": 4096})",
       .unused = {"vision_model", "connector"},
       .load = load_llama}};
}

}  // namespace relight::models
