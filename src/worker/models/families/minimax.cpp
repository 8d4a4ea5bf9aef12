// MiniMax M2: Mixtral with sigmoid scores, and with norms that span all heads.

#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"

namespace relight::models {
namespace {

Network load_minimax(Loader& load) {
  const Fields& fields = load.fields();
  const NormStyle norms = read_norms(load);
  AttentionConfig attention = read_heads(load);
  const Fields rope = fields.object("rope_parameters");
  const bool states_share =
      rope.has("partial_rotary_factor") || fields.has("partial_rotary_factor");
  attention.rope =
      read_rope(load, rope, attention.head_size,
                states_share ? 0 : fields.integer("rotary_dim", 2, attention.head_size, 0));
  ExpertsConfig experts = read_experts(load, "intermediate_size");
  experts.scoring = backend::Scoring::kSigmoid;
  if (fields.text("scoring_func", "sigmoid") != "sigmoid") {
    fields.reject("scoring_func", "this architecture scores by sigmoid");
  }

  return load_decoder(load, norms, [&](const LayerName& layer) {
    AttentionTensors tensors = separate_attention(load, attention, layer + "self_attn");
    tensors.spanning_norms = norms;
    auto mixer = load_attention(load, layer.index, tensors);
    const std::string module = layer + (load.has(layer + "mlp") ? "mlp" : "block_sparse_moe");
    return load_llama_layer(
        load, layer, norms, std::move(mixer),
        load_mixture(load, {.config = experts,
                            .router = module + ".gate",
                            .experts = find_experts(load, experts, module + ".experts"),
                            .choice_bias = module + ".e_score_correction_bias"}));
  });
}

}  // namespace

Families minimax_families() {
  return {{.generating = {"MiniMaxM2ForCausalLM"},
           .headless = {"MiniMaxM2Model"},
           .defaults = R"({"rope_theta": 5e6, "head_dim": 128, "num_key_value_heads": 8})",
           .tool_parser = "minimax_m2",
           .reasoning_parser = "minimax_m2",
           .load = load_minimax}};
}

}  // namespace relight::models
