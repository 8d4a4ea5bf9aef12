#include "worker/models/parts/feed_forward.h"

#include <fmt/format.h>

namespace relight::models {
namespace {

using backend::WeightUse;

constexpr int32_t kMostExperts = 4096;

// One rank's slice of an MLP.
struct MlpShare {
  MlpShare(Loader& load, const MlpTensors& tensors) {
    const Range share = load.share_of_width(tensors.up.window.rows.size());
    width = share.size();
    if (tensors.gate) widen.push_back(tensors.gate->outputs(share));
    widen.push_back(tensors.up.outputs(share));
    narrow.push_back(tensors.down.inputs(share));
  }

  int64_t width = 0;
  Loader::Parts widen;
  Loader::Parts narrow;
};

class Mlp final : public Block {
 public:
  Mlp(Loader& load, const MlpShare& share, bool gated, Activation activation)
      : gated_(gated),
        activation_(activation),
        widen_(load.linear(share.widen, gated ? WeightUse::kGated : WeightUse::kLinear)),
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

class Mixture final : public Block {
 public:
  Mixture(Loader& load, const MixtureTensors& tensors) {
    const ExpertsConfig& config = tensors.config;
    const int32_t hidden = load.config().hidden_size;
    std::vector<Loader::Parts> widen;
    std::vector<Loader::Parts> narrow;
    for (const MlpTensors& expert : tensors.experts) {
      MlpShare share(load, expert);
      widen.push_back(std::move(share.widen));
      narrow.push_back(std::move(share.narrow));
    }
    experts_ = {.router = {.weight = load.router({tensors.router, config.count, hidden}),
                           .top_k = config.per_token,
                           .renormalize = config.renormalize},
                .gate_up = load.experts(widen, WeightUse::kGated),
                .down = load.experts(narrow, WeightUse::kLinear),
                .activation = config.activation};
    if (tensors.shared) {
      const MlpShare share(load, tensors.shared->expert);
      experts_.shared_gate_up = load.shared_expert(share.widen, WeightUse::kGated);
      experts_.shared_down = load.shared_expert(share.narrow, WeightUse::kLinear);
      experts_.shared_wide = load.scratch("wide", share.width);
      experts_.shared_gate = load.router({tensors.shared->gate, 1, hidden});
    }
  }

  void forward(const Operations& ops, Stream stream) const override {
    ops.experts.mix(stream.hidden, stream.hidden, experts_);
  }

 private:
  backend::Experts experts_;
};

}  // namespace

Activation read_activation(const Loader& load, std::string_view key, std::string_view fallback) {
  const std::string name = load.fields().text(key, fallback);
  if (name == "gelu") return Activation::kGelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") {
    return Activation::kGeluTanh;
  }
  if (name != "silu" && name != "swish") {
    load.fields().reject(key, "Relight supports only SiLU and GELU");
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

std::vector<MlpTensors> stacked_experts(const Loader& load, const ExpertsConfig& config,
                                        const std::string& gate_up, const std::string& down) {
  const int32_t hidden = load.config().hidden_size;
  Projection widen(gate_up, int64_t{2} * config.width, hidden);
  Projection narrow(down, hidden, config.width);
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

std::unique_ptr<Block> load_mixture(Loader& load, const MixtureTensors& tensors) {
  return std::make_unique<Mixture>(load, tensors);
}

}  // namespace relight::models
