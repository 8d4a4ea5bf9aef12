#include "worker/models/feed_forward.h"

namespace relight::models {
namespace {

using backend::Activation;
using backend::WeightUse;

Activation activation_of(const checkpoint::ModelConfig& config) {
  using enum checkpoint::HiddenActivation;
  return config.activation == kSilu   ? Activation::kSilu
         : config.activation == kGelu ? Activation::kGelu
                                      : Activation::kGeluTanh;
}

// One rank's slice of an MLP.
struct MlpShare {
  MlpShare(const MlpTensors& tensors, Rank rank) {
    const Range share = share_of_width(tensors.up.window.rows.size(), rank);
    width = share.size();
    if (tensors.gate) widen.push_back(tensors.gate->outputs(share));
    widen.push_back(tensors.up.outputs(share));
    narrow.push_back(tensors.down.inputs(share));
  }

  int64_t width = 0;
  Loader::Parts widen;
  Loader::Parts narrow;
};

class Mlp final : public FeedForward {
 public:
  Mlp(Loader& load, const MlpShare& share, bool gated)
      : gated_(gated),
        activation_(activation_of(load.config())),
        widen_(load.linear(share.widen, gated ? WeightUse::kGated : WeightUse::kLinear)),
        narrow_(load.linear(share.narrow)),
        wide_(load.scratch(Scratch::kWide, share.width)) {}

  void forward(const Operations& ops, Activations hidden) const override {
    if (gated_) {
      ops.products.gated_linear(wide_, hidden, *widen_, activation_);
    } else {
      ops.products.linear(wide_, hidden, *widen_, activation_);
    }
    ops.products.linear_all_reduce(hidden, wide_, *narrow_);
  }

 private:
  bool gated_;
  Activation activation_;
  const backend::Weight* widen_;
  const backend::Weight* narrow_;
  Activations wide_;
};

class Mixture final : public FeedForward {
 public:
  Mixture(Loader& load, const MixtureTensors& tensors) {
    const checkpoint::ModelConfig& config = load.config();
    std::vector<Loader::Parts> widen;
    std::vector<Loader::Parts> narrow;
    for (const MlpTensors& expert : tensors.experts) {
      MlpShare share(expert, load.rank());
      widen.push_back(std::move(share.widen));
      narrow.push_back(std::move(share.narrow));
    }
    experts_ = {.router = {.weight = load.router(
                               {tensors.router, config.experts.count, config.hidden_size}),
                           .top_k = config.experts.per_token,
                           .renormalize = config.experts.renormalize},
                .gate_up = load.experts(widen, WeightUse::kGated),
                .down = load.experts(narrow, WeightUse::kLinear),
                .activation = activation_of(config)};
    if (tensors.shared) {
      const MlpShare share(tensors.shared->expert, load.rank());
      experts_.shared_gate_up = load.shared_expert(share.widen, WeightUse::kGated);
      experts_.shared_down = load.shared_expert(share.narrow, WeightUse::kLinear);
      experts_.shared_wide = load.scratch(Scratch::kWide, share.width);
      experts_.shared_gate = load.router({tensors.shared->gate, 1, config.hidden_size});
    }
  }

  void forward(const Operations& ops, Activations hidden) const override {
    ops.experts.mix(hidden, hidden, experts_);
  }

 private:
  backend::Experts experts_;
};

}  // namespace

MlpTensors separate_mlp(const checkpoint::ModelConfig& config, const std::string& module,
                        int32_t width) {
  return {.gate = Projection(module + ".gate_proj", width, config.hidden_size, config.mlp_bias),
          .up = {module + ".up_proj", width, config.hidden_size, config.mlp_bias},
          .down = {module + ".down_proj", config.hidden_size, width, config.mlp_bias}};
}

MlpTensors fused_mlp(const Projection& gate_up, const Projection& down) {
  const int64_t width = down.stored.columns;
  return {
      .gate = gate_up.outputs({0, width}), .up = gate_up.outputs({width, 2 * width}), .down = down};
}

std::vector<MlpTensors> stacked_experts(const checkpoint::ModelConfig& config,
                                        const std::string& gate_up, const std::string& down) {
  const int64_t width = config.experts.intermediate_size;
  Projection widen(gate_up, 2 * width, config.hidden_size);
  Projection narrow(down, config.hidden_size, width);
  std::vector<MlpTensors> experts;
  for (int32_t i = 0; i < config.experts.count; ++i) {
    widen.stored.in_stack = narrow.stored.in_stack = {{i, config.experts.count}};
    experts.push_back(fused_mlp(widen, narrow));
  }
  return experts;
}

std::vector<MlpTensors> find_experts(const Loader& load, const std::string& module) {
  const checkpoint::ModelConfig& config = load.config();
  if (load.has(module + ".gate_up_proj")) {
    return stacked_experts(config, module + ".gate_up_proj", module + ".down_proj");
  }
  const bool numbered_matrices = load.has(module + ".0.w1");
  std::vector<MlpTensors> experts;
  for (int32_t i = 0; i < config.experts.count; ++i) {
    const std::string name = fmt::format("{}.{}", module, i);
    MlpTensors& expert =
        experts.emplace_back(separate_mlp(config, name, config.experts.intermediate_size));
    if (numbered_matrices) {
      expert.gate->stored.module = name + ".w1";
      expert.up.stored.module = name + ".w3";
      expert.down.stored.module = name + ".w2";
    }
  }
  return experts;
}

std::unique_ptr<FeedForward> load_mlp(Loader& load, const MlpTensors& tensors) {
  return std::make_unique<Mlp>(load, MlpShare(tensors, load.rank()), tensors.gate.has_value());
}

std::unique_ptr<FeedForward> load_mixture(Loader& load, const MixtureTensors& tensors) {
  return std::make_unique<Mixture>(load, tensors);
}

}  // namespace relight::models
