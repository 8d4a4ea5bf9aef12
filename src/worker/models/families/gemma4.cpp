// The language model of Gemma 4, dense or with experts, and of Gemma 4 Unified.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"
#include "worker/models/parts/layer_embedding.h"

namespace relight::models {
namespace {

// transformers writes per_layer_config where Google's files have two keys for the global layers.
void read_gemma4_heads(const Fields& fields, int32_t layer, bool is_global,
                       AttentionConfig& attention) {
  const auto read = [&](const Fields& from, std::string_view size_key, std::string_view heads_key) {
    attention.head_size = from.integer(size_key, 1, kWidestHead, attention.head_size);
    attention.kv_heads = from.integer(heads_key, 1, attention.heads, attention.kv_heads);
    if (attention.heads % attention.kv_heads != 0)
      from.reject(heads_key, "it must divide the heads");
  };
  if (!fields.has("per_layer_config")) {
    const bool own_heads = fields.flag("attention_k_eq_v");
    if (is_global)
      read(fields, "global_head_dim",
           own_heads ? "num_global_key_value_heads" : "num_key_value_heads");
    return;
  }
  const Fields by_layer = fields.object("per_layer_config");
  for (const std::string& number : by_layer.keys()) {
    if (std::strtol(number.c_str(), nullptr, 10) != layer) continue;
    const Fields changes = by_layer.object(number);
    for (const std::string& key : changes.keys()) {
      if (key != "head_dim" && key != "num_key_value_heads")
        changes.reject(key, "Relight has one for all layers");
    }
    read(changes, "head_dim", "num_key_value_heads");
  }
}

// In its sliding layers. Unified does unless its file says null.
bool sees_whole_pictures(const checkpoint::ModelConfig& config) {
  constexpr std::string_view kKey = "use_bidirectional_attention";
  return config.fields().has(kKey) ||
         (config.architecture_name.starts_with("Gemma4Unified") && !config.settings.contains(kKey));
}

struct Gemma4Attention {
  AttentionConfig config;
  bool is_global = false;
};

std::vector<Gemma4Attention> read_gemma4_attention(const Loader& load) {
  const Fields& fields = load.fields();
  const int32_t layers = load.config().layers;
  if (fields.text("use_bidirectional_attention", "vision") != "vision") {
    fields.reject("use_bidirectional_attention", "Relight's decoders are causal");
  }
  AttentionConfig common = read_heads(load);
  common.scale = 1;
  common.qkv_bias = common.output_bias = fields.flag("attention_bias");
  common.later_readers = fields.integer("num_kv_shared_layers", 0, layers - 1, 0);
  std::vector<std::string> types = read_layer_types(
      load, {"full_attention", "sliding_attention"},
      [](int32_t i) { return (i + 1) % 6 == 0 ? "full_attention" : "sliding_attention"; });
  types.back() = "full_attention";

  std::vector<Gemma4Attention> all;
  std::optional<int32_t> last_to_store[2];  // Of the sliding layers, and of the global ones.
  for (int32_t layer = 0; layer < layers; ++layer) {
    auto& [attention, is_global] =
        all.emplace_back(Gemma4Attention{common, types[layer] == "full_attention"});
    if (!is_global) attention.window = fields.size("sliding_window");
    attention.sees_ahead = !is_global && sees_whole_pictures(load.config());
    read_gemma4_heads(fields, layer, is_global, attention);
    attention.rope =
        read_rope(load, fields.object("rope_parameters").object(types[layer]), attention.head_size);
    std::optional<int32_t>& source = last_to_store[is_global ? 1 : 0];
    if (layer < layers - common.later_readers) {
      source = layer;
    } else if (source && all[*source].config.head_size == attention.head_size &&
               all[*source].config.kv_heads == attention.kv_heads) {
      attention.kv_source = source;
    } else {
      fields.reject("num_kv_shared_layers",
                    fmt::format("layer {} has no earlier one like it", layer));
    }
  }
  return all;
}

std::unique_ptr<Block> load_gemma4_attention(Loader& load, const LayerName& layer,
                                             const Gemma4Attention& attention, NormStyle norms) {
  const AttentionConfig& config = attention.config;
  const std::string module = layer + "self_attn";
  AttentionTensors tensors = separate_attention(load, config, module);
  tensors.query_norm = load.norm(module + ".q_norm", norms, config.head_size);
  if (config.kv_source) {
    for (const char* unused : {".k_proj", ".v_proj", ".k_norm"}) load.ignore(module + unused);
  } else {
    tensors.key_norm = load.norm(module + ".k_norm", norms, config.head_size);
    tensors.value_norm = load.bare_norm(norms.epsilon, config.head_size);
    if (attention.is_global && load.fields().flag("attention_k_eq_v")) tensors.value = tensors.key;
  }
  return load_attention(load, layer.index, tensors);
}

// The experts run beside the MLP, and they and their router each normalise the stream their own
// way.
class MlpAndExperts final : public Block {
 public:
  MlpAndExperts(Loader& load, const LayerName& layer, NormStyle norms, Activation activation,
                std::unique_ptr<Block> mlp)
      : mlp_(std::move(mlp)),
        mixture_(load, tensors_of(load, layer, activation)),
        after_mlp_(load.norm(layer + "post_feedforward_layernorm_1", norms)),
        before_experts_(load.norm(layer + "pre_feedforward_layernorm_2", norms)),
        after_experts_(load.norm(layer + "post_feedforward_layernorm_2", norms)) {
    const int32_t hidden = load.config().hidden_size;
    const auto divide = [&](std::span<const float> stored, std::span<float> out) {
      for (int32_t i = 0; i < hidden; ++i) out[i] = stored[i] / std::sqrt(hidden);
    };
    before_router_ = {.scale = load.vector(layer + "router.scale", {hidden}, hidden, divide),
                      .epsilon = norms.epsilon};
    routed_by_ = load.scratch("router's input", hidden);
    mixed_ = load.scratch("experts' rows", hidden);
  }

  void forward(const Operations& ops, Stream stream) const override {
    mlp_->forward(ops, stream);
    ops.rows.norm(stream.hidden, after_mlp_);
    ops.rows.norm_into(routed_by_, stream.residual, before_router_);
    ops.rows.norm_into(mixed_, stream.residual, before_experts_);
    mixture_.mix(ops, mixed_, routed_by_);
    ops.rows.norm(mixed_, after_experts_);
    ops.rows.add(stream.hidden, mixed_, 1);
  }

 private:
  static MixtureTensors tensors_of(const Loader& load, const LayerName& layer,
                                   Activation activation) {
    const Fields& fields = load.fields();
    const int32_t count = fields.integer("num_experts", 1, kMostExperts);
    const ExpertsConfig experts{.count = count,
                                .per_token = fields.integer("top_k_experts", 1, count),
                                .width = fields.size("moe_intermediate_size"),
                                .activation = activation};
    return {.config = experts,
            .router = layer + "router.proj",
            .experts = find_experts(load, experts, layer + "experts"),
            .expert_scales = layer + "router.per_expert_scale"};
  }

  std::unique_ptr<Block> mlp_;
  Mixture mixture_;
  backend::Norm after_mlp_;
  backend::Norm before_experts_;
  backend::Norm after_experts_;
  backend::Norm before_router_;
  Activations routed_by_;
  Activations mixed_;
};

Network load_gemma4(Loader& load) {
  const Fields& fields = load.fields();
  const int32_t layers = load.config().layers;
  const NormStyle norms = read_norms(load);
  const std::vector<Gemma4Attention> attention = read_gemma4_attention(load);
  const int32_t width = fields.integer("intermediate_size", 1, kWidestRow);
  const Activation activation = read_activation(load, "hidden_activation", "gelu_pytorch_tanh");
  const bool is_unified = load.config().architecture_name.starts_with("Gemma4Unified");
  const LayerEmbeddingConfig embedding{
      .size = is_unified ? 0 : fields.integer("hidden_size_per_layer_input", 0, kWidestRow, 0),
      .norms = norms,
      .activation = activation,
      .token_scale = std::sqrt(static_cast<float>(load.config().hidden_size)),
      .narrowing_layer = layers - 1 - attention[0].config.later_readers};

  // A layer's scalar multiplies the stream that leaves it, which the next join does for nothing.
  float last_scalar = 1;
  Network network = load_decoder(load, norms, [&](const LayerName& layer) {
    const bool doubled =
        fields.flag("use_double_wide_mlp") && attention[layer.index].config.kv_source;
    auto feed_forward =
        load_mlp(load, separate_mlp(load, layer + "mlp", doubled ? 2 * width : width), activation);
    if (fields.flag("enable_moe_block")) {
      feed_forward =
          std::make_unique<MlpAndExperts>(load, layer, norms, activation, std::move(feed_forward));
    }
    const std::string earlier_scalar =
        fmt::format("{}layers.{}.layer_scalar", layer.root, layer.index - 1);
    last_scalar = load.scalar(layer + "layer_scalar");
    auto body = make_layer(
        layer, {.mixer = {load.norm(layer + "input_layernorm", norms),
                          load_gemma4_attention(load, layer, attention[layer.index], norms),
                          load.norm(layer + "post_attention_layernorm", norms)},
                .feed_forward = {load.norm(layer + "pre_feedforward_layernorm", norms),
                                 std::move(feed_forward),
                                 load.norm(layer + "post_feedforward_layernorm", norms)},
                .input_scale = layer.index == 0 ? 1 : load.scalar(earlier_scalar)});
    if (embedding.size == 0) return body;
    return with_layer_embedding(load, layer, embedding, std::move(body));
  });
  network.embedding_scale = embedding.token_scale;
  network.final_join.sum_scale = last_scalar;
  network.head.softcap = fields.positive("final_logit_softcapping", 0);
  return network;
}

}  // namespace

Families gemma4_families() {
  return {
      {.generating = {"Gemma4ForConditionalGeneration", "Gemma4ForCausalLM",
                      "Gemma4UnifiedForConditionalGeneration", "Gemma4UnifiedForCausalLM"},
       .headless = {"Gemma4TextModel", "Gemma4UnifiedTextModel"},
       .defaults = R"({"tie_word_embeddings": true, "head_dim": 256, "global_head_dim": 512,
                           "hidden_size_per_layer_input": 256, "rope_parameters": {
                             "sliding_attention": {"rope_theta": 1e4},
                             "full_attention": {"rope_type": "proportional", "rope_theta": 1e6,
                                                "partial_rotary_factor": 0.25}}})",
       .unused = {"vision_tower", "audio_tower", "embed_vision", "embed_audio", "vision_embedder"},
       .states_extended_context = true,
       .tool_parser = "gemma4",
       .reasoning_parser = "gemma4",
       .load = load_gemma4}};
}

}  // namespace relight::models
