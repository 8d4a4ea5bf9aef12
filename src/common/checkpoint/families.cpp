#include "common/checkpoint/families.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "common/base/function_ref.h"

namespace relight::checkpoint {
namespace {

constexpr int32_t kMostLayers = 4096;
constexpr int32_t kMostHeads = 4096;
constexpr int32_t kMostExperts = 4096;

HiddenActivation read_activation(const Fields& fields, std::string_view key) {
  const std::string name = fields.text(key);
  if (name == "gelu") return HiddenActivation::kGelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") {
    return HiddenActivation::kGeluTanh;
  }
  if (name != "silu" && name != "swish") fields.reject(key, "Relight supports only SiLU and GELU");
  return HiddenActivation::kSilu;
}

void read_sizes(const Fields& fields, std::string_view width, std::string_view layers,
                std::string_view heads, ModelConfig& config) {
  config.vocabulary = fields.size("vocab_size");
  config.hidden_size = fields.integer(width, 1, 1 << 20);
  config.layers.resize(fields.integer(layers, 1, kMostLayers));
  config.heads = fields.integer(heads, 1, kMostHeads);
  config.kv_heads = fields.integer("num_key_value_heads", 1, kMostHeads, config.heads);
  if (config.heads % config.kv_heads != 0) {
    fields.reject("num_key_value_heads", fmt::format("it must divide the {} heads", config.heads));
  }
  config.head_size = fields.integer("head_dim", 1, 4096, config.hidden_size / config.heads);
  if (config.head_size == 0) fields.reject(heads, fmt::format("it is more than {}", width));
  config.attention_scale = 1 / std::sqrt(static_cast<double>(config.head_size));
}

// `layer_types` decides, or in older files the family's own rule.
void read_windows(const Fields& fields, FunctionRef<bool(int32_t)> slides, ModelConfig& config) {
  const std::vector<std::string> types = fields.texts("layer_types");
  if (!types.empty() && types.size() != config.layers.size()) {
    fields.reject("layer_types", fmt::format("there are {} layers", config.layers.size()));
    return;
  }
  const int32_t window = fields.integer("sliding_window", 0, Fields::kLargest, 0);
  for (int32_t i = 0; i < config.layers.size(); ++i) {
    if (types.empty() ? slides(i) : types[i] == "sliding_attention") {
      config.layers[i].window = window;
    } else if (!types.empty() && types[i] != "full_attention") {
      fields.reject("layer_types", fmt::format("Relight does not support {}", types[i]));
    }
  }
}

RopeConfig read_rope(const Fields& fields, const Fields& stated, const ModelConfig& config) {
  const double theta = stated.positive("rope_theta", fields.positive("rope_theta", 10000));
  const Fields parameters = fields.is_set("rope_scaling") ? fields.object("rope_scaling") : stated;
  return read_rope_config(fields, parameters, config.head_size, theta);
}

void read_decoder(const Fields& fields, ModelConfig& config) {
  read_sizes(fields, "hidden_size", "num_hidden_layers", "num_attention_heads", config);
  config.intermediate_size = fields.size("intermediate_size");
  config.norm_epsilon = fields.positive("rms_norm_eps", 1e-6);
  config.tied_embeddings = fields.flag("tie_word_embeddings");
  config.qkv_bias = config.output_bias = fields.flag("attention_bias");
  if (!fields.flag("is_causal", true)) fields.reject("is_causal", "Relight's decoders are causal");
  fields.reject_if_set("use_bidirectional_attention");
  fields.reject_if_set("rope_interleaved");
}

void read_llama(const Fields& fields, ModelConfig& config) {
  read_decoder(fields, config);
  if (fields.has("hidden_act")) config.activation = read_activation(fields, "hidden_act");
  config.mlp_bias = fields.flag("mlp_bias");
  const Fields rope = fields.object("rope_parameters");
  if (rope.has("full_attention")) {
    fields.reject("rope_parameters", "this architecture has one RoPE for all its layers");
  }
  config.rope = read_rope(fields, rope, config);
}

void read_mistral(const Fields& fields, ModelConfig& config) {
  read_llama(fields, config);
  read_windows(fields, [](int32_t) { return true; }, config);
}

// Gives every layer experts.
void read_experts(const Fields& fields, std::string_view size_key, ModelConfig& config) {
  ExpertsConfig& experts = config.experts;
  experts.count = fields.integer(fields.has("num_experts") ? "num_experts" : "num_local_experts", 1,
                                 kMostExperts);
  experts.per_token = fields.integer("num_experts_per_tok", 1, experts.count);
  experts.intermediate_size = fields.size(size_key);
  for (LayerConfig& layer : config.layers) layer.has_experts = true;
}

void read_mixtral(const Fields& fields, ModelConfig& config) {
  read_mistral(fields, config);
  read_experts(fields, "intermediate_size", config);
}

void read_qwen3(const Fields& fields, ModelConfig& config) {
  read_llama(fields, config);
  if (!fields.flag("use_sliding_window")) return;
  const int32_t first = fields.integer("max_window_layers", 0, kMostLayers, 28);
  read_windows(fields, [&](int32_t layer) { return layer >= first; }, config);
}

void read_qwen2(const Fields& fields, ModelConfig& config) {
  read_qwen3(fields, config);
  config.qkv_bias = true;
  config.output_bias = false;
}

void read_qwen_experts(const Fields& fields, ModelConfig& config) {
  read_experts(fields, "moe_intermediate_size", config);
  config.experts.renormalize = fields.flag("norm_topk_prob");
  const int32_t step = fields.size("decoder_sparse_step", 1);
  const std::vector<int32_t> dense = fields.indices("mlp_only_layers");
  for (int32_t i = 0; i < config.layers.size(); ++i) {
    config.layers[i].has_experts = (i + 1) % step == 0 && std::ranges::count(dense, i) == 0;
  }
}

void read_qwen2_moe(const Fields& fields, ModelConfig& config) {
  read_llama(fields, config);
  read_qwen_experts(fields, config);
  config.experts.shared_intermediate_size =
      fields.integer("shared_expert_intermediate_size", 0, Fields::kLargest);
  config.qkv_bias = fields.flag("qkv_bias", true);
  config.output_bias = false;
  if (!fields.flag("use_sliding_window")) return;
  const int32_t end = fields.integer("max_window_layers", 0, kMostLayers, 28);
  read_windows(fields, [&](int32_t layer) { return layer % 2 == 0 && layer < end; }, config);
}

void read_qwen3_moe(const Fields& fields, ModelConfig& config) {
  (fields.flag("use_sliding_window") ? read_mistral : read_llama)(fields, config);
  read_qwen_experts(fields, config);
}

void read_granite(const Fields& fields, ModelConfig& config) {
  read_llama(fields, config);
  config.embedding_scale = fields.positive("embedding_multiplier", 1);
  config.attention_scale = fields.positive("attention_multiplier", 1);
  config.residual_scale = fields.positive("residual_multiplier", 1);
  config.logit_scale = 1 / fields.positive("logits_scaling", 1);
}

void read_granite_moe(const Fields& fields, ModelConfig& config) {
  read_granite(fields, config);
  read_experts(fields, "intermediate_size", config);
}

void read_gemma(const Fields& fields, int32_t full_attention_every, ModelConfig& config) {
  read_decoder(fields, config);
  config.activation = fields.has("hidden_activation") ? read_activation(fields, "hidden_activation")
                                                      : HiddenActivation::kGeluTanh;
  config.embedding_scale = std::sqrt(static_cast<double>(config.hidden_size));
  config.attention_scale = 1 / std::sqrt(fields.positive("query_pre_attn_scalar", 256));
  config.attention_softcap = fields.positive("attn_logit_softcapping", 0);
  config.logit_softcap = fields.positive("final_logit_softcapping", 0);
  read_windows(
      fields, [&](int32_t layer) { return (layer + 1) % full_attention_every != 0; }, config);
}

void read_gemma2(const Fields& fields, ModelConfig& config) {
  read_gemma(fields, 2, config);
  config.rope = read_rope(fields, fields.object("rope_parameters"), config);
}

void read_gemma3(const Fields& fields, ModelConfig& config) {
  read_gemma(fields, fields.size("sliding_window_pattern", 6), config);
  const Fields ropes = fields.object("rope_parameters");
  if (ropes.has("rope_type")) {
    fields.reject("rope_parameters", "Gemma 3 has them under full_attention and sliding_attention");
  }
  config.rope = read_rope(fields, ropes.object("full_attention"), config);
  config.windowed_rope =
      read_rope_config(fields, ropes.object("sliding_attention"), config.head_size,
                       fields.positive("rope_local_base_freq", 10000));
}

void read_gpt2(const Fields& fields, ModelConfig& config) {
  read_sizes(fields, "n_embd", "n_layer", "n_head", config);
  config.intermediate_size = fields.size("n_inner", 4 * config.hidden_size);
  config.learned_positions = fields.size("n_positions");
  config.activation = read_activation(fields, "activation_function");
  config.norm_epsilon = fields.positive("layer_norm_epsilon", 1e-5);
  config.tied_embeddings = fields.flag("tie_word_embeddings", true);
  config.qkv_bias = config.output_bias = config.mlp_bias = true;
  if (!fields.flag("scale_attn_weights", true)) config.attention_scale = 1;
  fields.reject_if_set("scale_attn_by_inverse_layer_idx");
  fields.reject_if_set("add_cross_attention");
}

void read_bert(const Fields& fields, ModelConfig& config) {
  read_sizes(fields, "hidden_size", "num_hidden_layers", "num_attention_heads", config);
  config.is_encoder = true;
  config.embedding.pooling = Pooling::kFirst;
  config.intermediate_size = fields.size("intermediate_size");
  config.learned_positions = fields.size("max_position_embeddings");
  config.token_types = fields.size("type_vocab_size", 2);
  config.activation = read_activation(fields, "hidden_act");
  config.norm_epsilon = fields.positive("layer_norm_eps", 1e-12);
  config.qkv_bias = config.output_bias = config.mlp_bias = true;
  if (fields.text("position_embedding_type", "absolute") != "absolute") {
    fields.reject("position_embedding_type", "Relight's encoders have absolute positions");
  }
  fields.reject_if_set("is_decoder");
}

void read_roberta(const Fields& fields, ModelConfig& config) {
  read_bert(fields, config);
  config.first_learned_position =
      fields.integer("pad_token_id", 0, config.learned_positions - 2, 1) + 1;
  config.learned_positions -= config.first_learned_position;
}

const std::vector<Family>& families() {
  using enum Architecture;
  // clang-format off
  static const std::vector<Family> all = {
    {kLlama, {"LlamaForCausalLM", "LLaMAForCausalLM"}, {"LlamaModel"},
     R"({"max_position_embeddings": 2048})", read_llama},
    {kMistral, {"MistralForCausalLM", "MinistralForCausalLM"}, {"MistralModel"},
     R"({"sliding_window": 4096, "num_key_value_heads": 8})", read_mistral},
    {kMixtral, {"MixtralForCausalLM"}, {"MixtralModel"},
     R"({"rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_key_value_heads": 8})", read_mixtral},
    {kQwen2, {"Qwen2ForCausalLM"}, {"Qwen2Model"}, R"({"sliding_window": 4096})", read_qwen2},
    {kQwen2Moe, {"Qwen2MoeForCausalLM"}, {"Qwen2MoeModel"},
     R"({"sliding_window": 4096})", read_qwen2_moe},
    {kQwen3, {"Qwen3ForCausalLM"}, {"Qwen3Model"},
     R"({"sliding_window": 4096, "head_dim": 128})", read_qwen3},
    {kQwen3Moe, {"Qwen3MoeForCausalLM"}, {"Qwen3MoeModel"},
     R"({"sliding_window": 4096})", read_qwen3_moe},
    {kGranite, {"GraniteForCausalLM"}, {"GraniteModel"}, "{}", read_granite},
    {kGraniteMoe, {"GraniteMoeForCausalLM"}, {"GraniteMoeModel"}, "{}", read_granite_moe},
    {kGemma2, {"Gemma2ForCausalLM"}, {"Gemma2Model"},
     R"({"tie_word_embeddings": true, "head_dim": 256, "sliding_window": 4096,
         "attn_logit_softcapping": 50, "final_logit_softcapping": 30})", read_gemma2},
    // The published multimodal files state only what differs from these.
    {kGemma3, {"Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"}, {"Gemma3TextModel"},
     R"({"tie_word_embeddings": true, "head_dim": 256, "sliding_window": 4096, "rope_theta": 1e6,
         "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
         "num_hidden_layers": 26, "num_attention_heads": 8, "num_key_value_heads": 4,
         "max_position_embeddings": 131072})", read_gemma3},
    {kPhi3, {"Phi3ForCausalLM"}, {"Phi3Model"},
     R"({"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096})", read_mistral},
    {kGpt2, {"GPT2LMHeadModel"}, {"GPT2Model"},
     R"({"activation_function": "gelu_new"})", read_gpt2},
    {kBert, {}, {"BertModel", "BertForMaskedLM"}, R"({"hidden_act": "gelu"})", read_bert},
    {kBert, {}, {"RobertaModel", "RobertaForMaskedLM", "XLMRobertaModel", "XLMRobertaForMaskedLM"},
     R"({"hidden_act": "gelu"})", read_roberta},
  };
  // clang-format on
  return all;
}

}  // namespace

Result<const Family*> find_family(std::string_view class_name) {
  std::vector<std::string_view> known;
  for (const Family& family : families()) {
    if (std::ranges::count(family.generating, class_name) > 0 ||
        std::ranges::count(family.headless, class_name) > 0) {
      return &family;
    }
    known.push_back(family.generating.empty() ? family.headless[0] : family.generating[0]);
  }
  return configuration_error(
      "The architecture {} is not supported, and Relight never runs a checkpoint's own code. It "
      "supports {}.",
      class_name, fmt::join(known, ", "));
}

}  // namespace relight::checkpoint
