#include "worker/models/parts/feed_forward.h"

#include <fmt/format.h>

namespace relight::models {
namespace {

using backend::WeightUse;

// One rank's slice of an MLP.
struct MlpShare {
  MlpShare(Loader& load, const MlpTensors& tensors) {
    const Range share = load.share_of_width(tensors.up.window.rows.size());
    width = share.size();
    if (tensors.gate) widen.push_back(tensors.gate->outputs(share));
    widen.push_back(tensors.up.outputs(share));
    narrow.push_back(tensors.down.inputs(share));
  }

  WeightUse first_use() const { return widen.size() == 2 ? WeightUse::kGated : WeightUse::kLinear; }

  int64_t width = 0;
  Loader::Parts widen;
  Loader::Parts narrow;
};

class Mlp final : public Block {
 public:
  Mlp(Loader& load, const MlpShare& share, bool gated, Activation activation)
      : gated_(gated),
        activation_(activation),
        widen_(load.linear(share.widen, share.first_use())),
        narrow_(load.linear(share.narrow)),
        wide_(load.scratch("wide", share.width)) {}

  void forward(const Operations& ops, Stream stream) const override {
    if (gated_) {
      ops.products.gated_linear(wide_, stream.hidden, *widen_, activation_);
    } else {
      ops.products.linear(wide_, stream.hidden, *widen_, activation_);
    }
    ops.products.linear_all_reduce(stream.hidden, wide_, *narrow_);
  }

 private:
  bool gated_;
  Activation activation_;
  const backend::Weight* widen_;
  const backend::Weight* narrow_;
  Activations wide_;
};

}  // namespace

Activation read_activation(const Loader& load, std::string_view key, std::string_view fallback) {
  const std::string name = load.fields().text(key, fallback);
  if (name == "gelu") return Activation::kGelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") {
    return Activation::kGeluTanh;
  }
  if (name == "relu2") return Activation::kReluSquared;
  if (name != "silu" && name != "swish") {
    load.fields().reject(key, "Relight supports only SiLU, GELU and squared ReLU");
  }
  return Activation::kSilu;
}

MlpTensors separate_mlp(const Loader& load, const std::string& module, int32_t width, bool biased) {
  const int32_t hidden = load.config().hidden_size;
  return {.gate = Projection(module + ".gate_proj", width, hidden, biased),
          .up = {module + ".up_proj", width, hidden, biased},
          .down = {module + ".down_proj", hidden, width, biased}};
}

MlpTensors numbered_mlp(const Loader& load, const std::string& module, int32_t width) {
  const int32_t hidden = load.config().hidden_size;
  return {.gate = Projection(module + ".w1", width, hidden),
          .up = {module + ".w3", width, hidden},
          .down = {module + ".w2", hidden, width}};
}

MlpTensors fused_mlp(const Projection& gate_up, const Projection& down) {
  const int64_t width = down.stored.columns;
  return {
      .gate = gate_up.outputs({0, width}), .up = gate_up.outputs({width, 2 * width}), .down = down};
}

std::unique_ptr<Block> load_mlp(Loader& load, const MlpTensors& tensors, Activation activation) {
  return std::make_unique<Mlp>(load, MlpShare(load, tensors), tensors.gate.has_value(), activation);
}

std::unique_ptr<Block> load_llama_mlp(Loader& load, const std::string& module) {
  const Fields& fields = load.fields();
  const int32_t width = fields.size("intermediate_size");
  return load_mlp(load, separate_mlp(load, module, width, fields.flag("mlp_bias")),
                  read_activation(load));
}

ExpertsConfig read_experts(const Loader& load, std::string_view width_key) {
  const Fields& fields = load.fields();
  const int32_t count = fields.integer(
      fields.has("num_experts") ? "num_experts" : "num_local_experts", 1, kMostExperts);
  return {.count = count,
          .per_token = fields.integer("num_experts_per_tok", 1, count),
          .width = fields.size(width_key),
          .activation = read_activation(load)};
}

ExpertsConfig read_grouped_experts(const Loader& load) {
  const Fields& fields = load.fields();
  const int32_t count = fields.integer("n_routed_experts", 1, kMostExperts);
  const int32_t groups = fields.integer("n_group", 1, count, 1);
  if (count % groups != 0 || (groups > 1 && groups == count)) {
    fields.reject("n_group",
                  fmt::format("it must divide the {} experts into groups of two or more", count));
  }
  const int32_t top_groups = fields.integer("topk_group", 1, groups, groups);
  if (fields.text("topk_method", "noaux_tc") != "noaux_tc") {
    fields.reject("topk_method", "Relight supports only noaux_tc");
  }
  return {.count = count,
          .per_token = fields.integer("num_experts_per_tok", 1, count / groups * top_groups),
          .width = fields.size("moe_intermediate_size"),
          .renormalize = fields.flag("norm_topk_prob", true),
          .scoring = backend::Scoring::kSigmoid,
          .epsilon = 1e-20F,
          .groups = groups,
          .top_groups = top_groups,
          .scale = static_cast<float>(fields.positive("routed_scaling_factor", 1))};
}

std::vector<MlpTensors> stacked_experts(const Loader& load, const ExpertsConfig& config,
                                        const std::string& gate_up, const std::string& down) {
  const int32_t hidden = load.config().hidden_size;
  Projection widen(gate_up, int64_t{2} * config.width, hidden);
  Projection narrow(down, hidden, config.width);
  // Qwen3-VL's are published with their inputs first.
  widen.stored.transposed = narrow.stored.transposed =
      config.width != hidden
          ? load.has_shape(down, {config.count, config.width, hidden})
          : load.has_shape(gate_up, {config.count, hidden, int64_t{2} * config.width});
  std::vector<MlpTensors> experts;
  for (int32_t i = 0; i < config.count; ++i) {
    widen.stored.in_stack = narrow.stored.in_stack = {{i, config.count}};
    experts.push_back(fused_mlp(widen, narrow));
  }
  return experts;
}

std::vector<MlpTensors> find_experts(const Loader& load, const ExpertsConfig& config,
                                     const std::string& module) {
  if (load.has(module + ".gate_up_proj")) {
    return stacked_experts(load, config, module + ".gate_up_proj", module + ".down_proj");
  }
  const bool numbered = load.has(module + ".0.w1");
  std::vector<MlpTensors> experts;
  for (int32_t i = 0; i < config.count; ++i) {
    const std::string name = fmt::format("{}.{}", module, i);
    experts.push_back(numbered ? numbered_mlp(load, name, config.width)
                               : separate_mlp(load, name, config.width));
  }
  return experts;
}

Mixture::Mixture(Loader& load, const MixtureTensors& tensors) {
  const ExpertsConfig& config = tensors.config;
  const int32_t hidden = load.config().hidden_size;
  const auto optional_vector = [&](const std::string& name) {
    return name.empty() ? backend::Vector() : load.vector(name, config.count);
  };
  std::vector<Loader::Parts> widen;
  std::vector<Loader::Parts> narrow;
  WeightUse first_use = WeightUse::kGated;
  for (const MlpTensors& expert : tensors.experts) {
    MlpShare share(load, expert);
    first_use = share.first_use();
    widen.push_back(std::move(share.widen));
    narrow.push_back(std::move(share.narrow));
  }
  experts_ = {.router = {.weight = load.router(
                             {tensors.router, config.count, hidden, tensors.router_is_biased}),
                         .top_k = config.per_token,
                         .renormalize = config.renormalize,
                         .epsilon = config.epsilon,
                         .scoring = config.scoring,
                         .choice_bias = optional_vector(tensors.choice_bias),
                         .groups = config.groups,
                         .top_groups = config.top_groups,
                         .scale = config.scale,
                         .expert_scales = optional_vector(tensors.expert_scales)},
              .gate_up = load.experts(widen, first_use),
              .down = load.experts(narrow, WeightUse::kLinear),
              .activation = config.activation};
  if (!tensors.shared) return;
  const MlpShare share(load, tensors.shared->expert);
  experts_.shared_gate_up = load.shared_expert(share.widen, share.first_use());
  experts_.shared_down = load.shared_expert(share.narrow, WeightUse::kLinear);
  experts_.shared_wide = load.scratch("wide", share.width);
  if (!tensors.shared->gate.empty())
    experts_.shared_gate = load.router({tensors.shared->gate, 1, hidden});
}

void Mixture::mix(const Operations& ops, Activations rows, Activations routed_by) const {
  backend::Experts experts = experts_;
  experts.router.input = routed_by;
  ops.experts.mix(rows, rows, experts);
}

std::unique_ptr<Block> load_mixture(Loader& load, const MixtureTensors& tensors) {
  return std::make_unique<Mixture>(load, tensors);
}

}  // namespace relight::models
