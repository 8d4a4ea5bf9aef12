#include "common/checkpoint/mistral_files.h"

#include <algorithm>
#include <array>
#include <initializer_list>
#include <utility>

namespace relight::checkpoint {
namespace {

using Renaming = std::pair<std::string_view, std::string_view>;

constexpr int32_t kUsualMistralContext = 128'000;

void copy_sizes(const Fields& from, std::initializer_list<Renaming> keys, json::object& to) {
  for (const auto& [theirs, ours] : keys) to[ours] = from.size(theirs);
}

// One window, or a list of windows and nulls that repeats over the layers.
void translate_windows(const json::object& params, const Fields& fields, json::object& config) {
  constexpr std::string_view kKey = "sliding_window";
  const json::value* value = params.if_contains(kKey);
  config[kKey] = nullptr;
  if (!fields.is_set(kKey)) return;
  if (!value->is_array()) return copy_sizes(fields, {{kKey, kKey}}, config);
  const json::array& pattern = value->get_array();
  json::array types;
  for (int32_t layer = 0; layer < fields.integer("n_layers", 1, 1 << 16); ++layer) {
    const json::value& window = pattern[layer % pattern.size()];
    types.emplace_back(window.is_null() ? "full_attention" : "sliding_attention");
    if (window.is_null()) continue;
    if (!config[kKey].is_null() && config[kKey] != window)
      fields.reject(kKey, "its windows must be equal");
    config[kKey] = window;
  }
  config["layer_types"] = std::move(types);
}

json::object translate_rope(const Fields& fields, bool is_latent) {
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  json::object rope{{"rope_type", "default"}, {"rope_theta", fields.positive("rope_theta", 1e4)}};
  if (fields.is_set("yarn")) {
    const Fields yarn = fields.object("yarn");
    rope["rope_type"] = "yarn";
    rope["factor"] = yarn.positive("factor");
    rope[kOriginal] = yarn.size(kOriginal);
    rope["beta_fast"] = yarn.positive("beta", 32);
    rope["beta_slow"] = yarn.positive("alpha", 1);
    if (!yarn.flag("apply_scale", true)) {
      rope["attention_factor"] = 1;
    } else if (is_latent) {  // The scale is then the softmax's, as in DeepSeek.
      rope["mscale"] = 1;
      rope["mscale_all_dim"] = 1;
    }
  }
  if (fields.is_set("llama_4_scaling")) {
    const Fields growth = fields.object("llama_4_scaling");
    rope["llama_4_scaling_beta"] = growth.number("beta");
    const json::value original(growth.size(kOriginal));
    if (rope.emplace(kOriginal, original).first->value() != original) {
      growth.reject(kOriginal, "it must be the same as in yarn");
    }
  }
  return rope;
}

void translate_latent_attention(const Fields& fields, json::object& config) {
  for (const std::string_view key :
       {"kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"}) {
    config[key] = fields.size(key);
  }
  config["q_lora_rank"] = nullptr;
  if (fields.has("q_lora_rank")) config["q_lora_rank"] = fields.size("q_lora_rank");
  config["rope_interleave"] = true;
  config.erase("head_dim");

  const Fields experts = fields.object("moe");
  if (!fields.is_set("moe")) {
    config["first_k_dense_replace"] = fields.size("n_layers");
    return;
  }
  copy_sizes(experts,
             {{"num_experts", "n_routed_experts"},
              {"num_experts_per_tok", "num_experts_per_tok"},
              {"expert_hidden_dim", "moe_intermediate_size"}},
             config);
  config["n_shared_experts"] = experts.integer("num_shared_experts", 0, Fields::kLargest, 0);
  config["first_k_dense_replace"] =
      experts.integer("first_k_dense_replace", 0, Fields::kLargest, 0);
  config["routed_scaling_factor"] = experts.positive("routed_scale", 1);
  config["norm_topk_prob"] = true;
}

void check_mistral_experts(const Fields& experts, bool is_latent) {
  for (const std::string_view key : {"route_every_n", "num_expert_groups"}) {
    if (experts.size(key, 1) != 1) experts.reject(key, "Relight supports only 1");
  }
  if (experts.text("renorm_strategy", "WEIGHTS") != "WEIGHTS") {
    experts.reject("renorm_strategy", "Relight supports only WEIGHTS");
  }
  experts.reject_if_set("use_load_balancing_bias");
  if (is_latent) return;
  for (const std::string_view key : {"num_shared_experts", "first_k_dense_replace"}) {
    experts.reject_if_set(key);
  }
  if (experts.positive("routed_scale", 1) != 1) experts.reject("routed_scale", "it must be 1");
}

json::value translate_quantization(const json::object& params, const Fields& fields) {
  if (fields.is_set("quantization_config")) return params.at("quantization_config");
  if (!fields.is_set("quantization")) return nullptr;
  const Fields stated = fields.object("quantization");
  if (stated.has("quant_method")) {
    json::object config = params.at("quantization").get_object();
    if (config["quant_method"] == "compressed_tensors")
      config["quant_method"] = "compressed-tensors";
    return config;
  }
  if (stated.text("qformat_weight") != "fp8_e4m3") {
    stated.reject("qformat_weight", "Relight supports only fp8_e4m3");
  }
  json::object config{{"quant_method", "fp8"}};
  if (stated.text("qscheme_weight", "") == "BLOCK") {
    config["weight_block_size"] =
        json::array{stated.size("block_size_out"), stated.size("block_size_in")};
  }
  return config;
}

}  // namespace

Result<json::object> read_mistral_config(const Folder& folder) {
  const json::object params = TRY(folder.read_json(kMistralConfigFile));
  const Fields fields(params, folder.path_of(kMistralConfigFile));
  if (fields.text("model_type", "transformer") != "transformer") {
    fields.reject("model_type", "Relight reads only Mistral's transformers from this file");
  }
  for (const std::string_view key :
       {"dsa", "nope", "kv_sharing", "ssmax_scaling", "lerope", "softmax_tanh_gating",
        "ragged_attention", "ada_rms_norm_t_cond", "use_biases", "use_scaled_rope", "lora"}) {
    fields.reject_if_set(key);
  }
  const bool is_latent = fields.is_set("qk_nope_head_dim");
  const bool is_mixtral = !is_latent && fields.is_set("moe");
  const char* class_name = is_latent    ? "Mistral4ForCausalLM"
                           : is_mixtral ? "MixtralForCausalLM"
                                        : "Ministral3ForCausalLM";
  json::object config{
      {"architectures", json::array{class_name}},
      {"dtype", fields.text("dtype", "bfloat16")},
      {"hidden_act", fields.text("activation", "silu")},
      {"rms_norm_eps", fields.positive("norm_eps")},
      {"tie_word_embeddings", fields.flag("tied_embeddings")},
      {"num_key_value_heads", fields.size("n_kv_heads", fields.size("n_heads"))},
      {"head_dim", fields.size("head_dim", fields.size("dim") / fields.size("n_heads"))},
      {"max_position_embeddings",
       fields.size("max_position_embeddings", fields.size("max_seq_len", kUsualMistralContext))},
      {"rope_parameters", translate_rope(fields, is_latent)}};
  copy_sizes(fields,
             {{"dim", "hidden_size"},
              {"n_layers", "num_hidden_layers"},
              {"n_heads", "num_attention_heads"},
              {"hidden_dim", "intermediate_size"},
              {"vocab_size", "vocab_size"}},
             config);
  translate_windows(params, fields, config);
  config["quantization_config"] = translate_quantization(params, fields);
  check_mistral_experts(fields.object("moe"), is_latent);
  if (is_latent) translate_latent_attention(fields, config);
  if (is_mixtral) {
    copy_sizes(
        fields.object("moe"),
        {{"num_experts", "num_local_experts"}, {"num_experts_per_tok", "num_experts_per_tok"}},
        config);
  }
  TRY(fields.status());
  return config;
}

bool is_mistral_weights_file(std::string_view name) { return name.starts_with("consolidated"); }

std::vector<std::string> choose_weights_files(std::vector<std::string> names) {
  constexpr const char* kWhole = "consolidated.safetensors";
  if (!std::ranges::all_of(names, is_mistral_weights_file))
    std::erase_if(names, is_mistral_weights_file);
  if (std::ranges::count(names, kWhole) > 0) return {kWhole};
  return names;
}

std::string name_from_mistral(std::string_view name) {
  constexpr auto kForPictures = std::to_array<std::string_view>(
      {"vision_encoder.", "vision_language_adapter.", "patch_merger.", "pre_mm_projector_norm."});
  // Each replaces whole parts of a name, in this order.
  constexpr auto kRenamings = std::to_array<Renaming>({
      {".tok_embeddings.", ".model.embed_tokens."},
      {".output.", ".lm_head."},
      {".norm.", ".model.norm."},
      {".layers.", ".model.layers."},
      {".attention_norm.", ".input_layernorm."},
      {".ffn_norm.", ".post_attention_layernorm."},
      {".attention.", ".self_attn."},
      {".wq.", ".q_proj."},
      {".wk.", ".k_proj."},
      {".wv.", ".v_proj."},
      {".wo.", ".o_proj."},
      {".wq_a.", ".q_a_proj."},
      {".q_a_norm.", ".q_a_layernorm."},
      {".wq_b.", ".q_b_proj."},
      {".wkv_a_with_mqa.", ".kv_a_proj_with_mqa."},
      {".kv_a_norm.", ".kv_a_layernorm."},
      {".wkv_b.", ".kv_b_proj."},
      // Mixtral has its router and experts under feed_forward, and later models beside it.
      {".feed_forward.gate.", ".gate."},
      {".feed_forward.experts.", ".experts."},
      {".feed_forward.", ".mlp."},
      {".gate.", ".mlp.gate."},
      {".experts.", ".mlp.experts."},
      {".shared_experts.", ".mlp.shared_experts."},
      {".w1.", ".gate_proj."},
      {".w2.", ".down_proj."},
      {".w3.", ".up_proj."},
      {".q_fake_quantizer.qscale_act.", ".q_scale."},
      {".k_fake_quantizer.qscale_act.", ".k_scale."},
      {".v_fake_quantizer.qscale_act.", ".v_scale."},
      {".kv_fake_quantizer.qscale_act.", ".kv_scale."},
      {".qscale_act.", ".input_scale."},
      {".qscale_weight.", ".weight_scale."},
  });
  if (std::ranges::any_of(kForPictures, [&](auto tower) { return name.starts_with(tower); }))
    return {};
  std::string dotted = fmt::format(".{}.", name);
  for (const auto& [theirs, ours] : kRenamings) {
    if (const size_t at = dotted.find(theirs); at != std::string::npos) {
      dotted.replace(at, theirs.size(), ours);
    }
  }
  return dotted.substr(1, dotted.size() - 2);
}

int64_t rows_of_rotary_head(const Fields& config) {
  // transformers keeps the pairs of latent attention too.
  if (config.is_set("qk_nope_head_dim")) return 0;
  return config.size("head_dim", config.size("hidden_size") / config.size("num_attention_heads"));
}

}  // namespace relight::checkpoint
