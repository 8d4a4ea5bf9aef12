// Nemotron-H and Nemotron 3. A layer is one block: Mamba2, attention, an MLP or experts.

#include <fmt/format.h>

#include "worker/models/family.h"
#include "worker/models/parts/attention.h"
#include "worker/models/parts/decoder.h"
#include "worker/models/parts/feed_forward.h"
#include "worker/models/parts/recurrence.h"

namespace relight::models {
namespace {

constexpr RecurrenceKeys kNemotronKeys{.heads = "mamba_num_heads",
                                       .key_heads = "n_groups",
                                       .key_size = "ssm_state_size",
                                       .value_size = "mamba_head_dim",
                                       .taps = "conv_kernel",
                                       .activation = "mamba_hidden_act"};

// The list of layers counts them, whatever num_hidden_layers says.
void read_nemotron_outline(const Fields& fields, checkpoint::ModelConfig& config) {
  config.vocabulary = fields.size("vocab_size");
  config.hidden_size = fields.integer("hidden_size", 1, kWidestRow);
  const bool is_listed = fields.has("layer_types");
  const std::string_view key = is_listed ? "layer_types" : "hybrid_override_pattern";
  const size_t layers = is_listed ? fields.texts(key).size() : fields.text(key).size();
  if (layers < 1 || layers > kMostLayers) {
    fields.reject(key, fmt::format("it must have from 1 to {} layers", kMostLayers));
  }
  config.layers = static_cast<int32_t>(layers);
}

std::vector<std::string> read_nemotron_types(const Loader& load) {
  const std::string pattern = load.fields().text("hybrid_override_pattern", "");
  return read_layer_types(load, {"linear_attention", "full_attention", "moe", "mlp"},
                          [&](int32_t layer) -> std::string_view {
                            const char letter = layer < std::ssize(pattern) ? pattern[layer] : '?';
                            if (letter == 'M') return "linear_attention";
                            if (letter == '*') return "full_attention";
                            if (letter == 'E') return "moe";
                            if (letter != '-') {
                              load.fields().reject("hybrid_override_pattern",
                                                   "its letters must be M, *, E and -");
                            }
                            return "mlp";
                          });
}

MlpTensors ungated_mlp(const std::string& module, int64_t inputs, int64_t width, bool biased) {
  return {.up = {module + ".up_proj", width, inputs, biased},
          .down = {module + ".down_proj", inputs, width, biased}};
}

MixtureTensors nemotron_experts(const Loader& load, const std::string& module, int64_t inputs,
                                Activation activation) {
  MixtureTensors tensors{.config = read_grouped_experts(load),
                         .router = module + ".gate",
                         .choice_bias = module + ".gate.e_score_correction_bias"};
  tensors.config.activation = activation;
  const bool is_stacked = load.has(module + ".experts.up_proj");
  for (int32_t i = 0; i < tensors.config.count; ++i) {
    const std::string name =
        is_stacked ? module + ".experts" : fmt::format("{}.experts.{}", module, i);
    MlpTensors& expert = tensors.experts.emplace_back(
        ungated_mlp(name, inputs, tensors.config.width, /*biased=*/false));
    if (is_stacked) {
      expert.up.stored.in_stack = expert.down.stored.in_stack = {{i, tensors.config.count}};
    }
  }
  return tensors;
}

// Experts that work on a narrower projection of each row, beside a shared one that has all of it.
class LatentExperts final : public Block {
 public:
  LatentExperts(Loader& load, const std::string& module, int32_t latent, const MlpTensors& shared,
                Activation activation)
      : narrow_(load.linear(
            {{module + ".fc1_latent_proj", latent, load.config().hidden_size, shared.up.biased}})),
        mixture_(load, nemotron_experts(load, module, latent, activation)),
        widen_(load.linear(
            {{module + ".fc2_latent_proj", load.config().hidden_size, latent, shared.up.biased}})),
        shared_(load_mlp(load, shared, activation)),
        latent_(load.scratch("latent", latent)),
        routed_(load.scratch("routed", load.config().hidden_size)) {}

  void forward(const Operations& ops, Stream stream) const override {
    ops.products.linear(latent_, stream.hidden, *narrow_, Activation::kNone);
    mixture_.mix(ops, latent_, stream.hidden);
    ops.products.linear(routed_, latent_, *widen_, Activation::kNone);
    shared_->forward(ops, stream);
    ops.rows.add(stream.hidden, routed_, 1);
  }

 private:
  const backend::Weight* narrow_;  // Every rank has all of these two.
  Mixture mixture_;
  const backend::Weight* widen_;
  std::unique_ptr<Block> shared_;
  Activations latent_;
  Activations routed_;
};

std::unique_ptr<Block> load_nemotron_feed_forward(Loader& load, const std::string& module,
                                                  bool has_experts) {
  const Fields& fields = load.fields();
  const int32_t hidden = load.config().hidden_size;
  const Activation activation = read_activation(load, "mlp_hidden_act", "relu2");
  const bool biased = fields.flag("mlp_bias");
  if (!has_experts) {
    return load_mlp(load, ungated_mlp(module, hidden, fields.size("intermediate_size"), biased),
                    activation);
  }
  const MlpTensors shared = ungated_mlp(module + ".shared_experts", hidden,
                                        fields.size("moe_shared_expert_intermediate_size"), biased);
  if (fields.has("moe_latent_size")) {
    const int32_t latent = fields.integer("moe_latent_size", 1, kWidestRow);
    return std::make_unique<LatentExperts>(load, module, latent, shared, activation);
  }
  MixtureTensors tensors = nemotron_experts(load, module, hidden, activation);
  tensors.shared = {.expert = shared};
  return load_mixture(load, tensors);
}

NormStyle read_nemotron_norms(const Loader& load) {
  return {.epsilon = static_cast<float>(load.fields().positive("layer_norm_epsilon", 1e-5))};
}

std::unique_ptr<Layer> load_stateless_layer(Loader& load, const LayerName& layer,
                                            std::string_view type) {
  const std::string module = layer + "mixer";
  const backend::Norm norm = load.norm(layer + "norm", read_nemotron_norms(load));
  if (type == "full_attention") {
    // It has no positions.
    const AttentionTensors tensors = separate_attention(load, read_heads(load), module);
    return make_layer(layer, {.mixer = {norm, load_attention(load, layer.index, tensors)}});
  }
  return make_layer(
      layer, {.feed_forward = {norm, load_nemotron_feed_forward(load, module, type == "moe")}});
}

MtpParts load_nemotron_mtp(Loader& load) {
  const Fields& fields = load.fields();
  const bool is_listed = fields.has("mtp_layers_block_type");
  const std::string_view key = is_listed ? "mtp_layers_block_type" : "mtp_hybrid_override_pattern";
  std::vector<std::string> types = fields.texts(key);
  if (!is_listed) {
    types.clear();
    for (const char letter : fields.text(key, "*E")) types.emplace_back(1, letter);
  }
  const NormStyle norms = read_nemotron_norms(load);
  MtpParts parts{.token_norm = load.norm("mtp.layers.0.enorm", norms),
                 .state_norm = load.norm("mtp.layers.0.hnorm", norms),
                 .projection = "mtp.layers.0.eh_proj",
                 .storing_layers = 0};
  LayerName layer;
  for (const std::string& type : types) {
    const auto index = static_cast<int32_t>(parts.layers.size());
    const bool attends = type == "*" || type == "attention" || type == "full_attention";
    if ((!attends && type != "E" && type != "moe") || index == kMostLayers) {
      fields.reject(key, "an MTP head may have only attention and experts");
      break;
    }
    layer = {load.config().layers + index, fmt::format("mtp.layers.{}.", index)};
    parts.layers.push_back(load_stateless_layer(load, layer, attends ? "full_attention" : "moe"));
    if (attends) parts.storing_layers = parts.layers.size();
  }
  if (parts.storing_layers == 0) fields.reject(key, "an MTP head needs attention");
  parts.final_norm = load.norm(layer + "final_layernorm", norms);
  return parts;
}

Network load_nemotron_h(Loader& load) {
  const Fields& fields = load.fields();
  const NormStyle norms = read_nemotron_norms(load);
  fields.reject_if_set("sliding_window");
  RecurrenceConfig mamba = read_recurrence(load, kNemotronKeys, norms);
  mamba.convolution_bias = fields.flag("use_conv_bias", true);
  mamba.projection_bias = fields.flag("use_bias");
  read_step_limits(load, "time_step_limit", mamba);
  const std::vector<std::string> types = read_nemotron_types(load);

  const auto load_layer = [&](const LayerName& layer) {
    const std::string& type = types[layer.index];
    if (type != "linear_attention") return load_stateless_layer(load, layer, type);
    const backend::Norm norm = load.norm(layer + "norm", norms);
    return make_layer(layer,
                      {.mixer = {norm, load_mamba2(load, layer.index, mamba, layer + "mixer")}});
  };
  return load_decoder(load, norms, load_layer, {.tokens = "embeddings", .final_norm = "norm_f"});
}

}  // namespace

Families nemotron_h_families() {
  return {{.generating = {"NemotronHForCausalLM"},
           .headless = {"NemotronHModel"},
           .defaults = R"({"head_dim": 128, "num_key_value_heads": 8, "mamba_num_heads": 128,
                           "mamba_head_dim": 64, "n_groups": 8, "ssm_state_size": 128,
                           "conv_kernel": 4, "max_position_embeddings": 4096})",
           .aliases = {{"layers_block_type", "layer_types"},
                       {"mamba_n_groups", "n_groups"},
                       {"mamba_d_conv", "conv_kernel"},
                       {"mamba_conv_bias", "use_conv_bias"},
                       {"mamba_dt_limit", "time_step_limit"}},
           .unused = {"mtp"},
           .tool_parser = "qwen3_coder",
           .reasoning_parser = "nemotron_v3",
           .outline = read_nemotron_outline,
           .load = load_nemotron_h,
           .load_mtp = load_nemotron_mtp}};
}

}  // namespace relight::models
