#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "worker/models/network.h"

namespace relight::models {

Activation read_activation(const Loader& load, std::string_view key = "hidden_act",
                           std::string_view fallback = "silu");

// Where a checkpoint keeps an MLP: down(activation(gate(x)) × up(x)), or without a gate,
// down(activation(up(x))).
struct MlpTensors {
  std::optional<Projection> gate;
  Projection up;
  Projection down;
};

// Under `module`: gate_proj, up_proj and down_proj.
MlpTensors separate_mlp(const Loader& load, const std::string& module, int32_t width,
                        bool biased = false);
// The same, named w1, w3 and w2.
MlpTensors numbered_mlp(const Loader& load, const std::string& module, int32_t width);
// The first half of the outputs of `gate_up` is the gate.
MlpTensors fused_mlp(const Projection& gate_up, const Projection& down);

std::unique_ptr<Block> load_mlp(Loader& load, const MlpTensors& tensors, Activation activation);
// A separate_mlp as Llama's config describes it.
std::unique_ptr<Block> load_llama_mlp(Loader& load, const std::string& module);

struct ExpertsConfig {
  int32_t count = 0;
  int32_t per_token = 0;
  int32_t width = 0;
  bool renormalize = true;
  Activation activation = Activation::kSilu;

  // As in backend::Router.
  backend::Scoring scoring = backend::Scoring::kSoftmax;
  float epsilon = 0;
  int32_t groups = 1;
  int32_t top_groups = 1;
  float scale = 1;
};

inline constexpr int32_t kMostExperts = 4096;

ExpertsConfig read_experts(const Loader& load, std::string_view width_key);
// As DeepSeek V3's config has them: sigmoid scores, groups and a scale. The activation is left.
ExpertsConfig read_grouped_experts(const Loader& load);

struct MixtureTensors {
  struct Shared {
    MlpTensors expert;
    std::string gate;  // Optional.
  };

  ExpertsConfig config;
  std::string router;
  std::vector<MlpTensors> experts;
  std::optional<Shared> shared;
  bool router_is_biased = false;
  std::string choice_bias;  // These two name optional vectors of backend::Router.
  std::string expert_scales;
};

// Experts whose matrices are stacked in two tensors.
std::vector<MlpTensors> stacked_experts(const Loader& load, const ExpertsConfig& config,
                                        const std::string& gate_up, const std::string& down);

// The experts under `module`, however the version of transformers that saved them laid them out.
std::vector<MlpTensors> find_experts(const Loader& load, const ExpertsConfig& config,
                                     const std::string& module);

class Mixture final : public Block {
 public:
  Mixture(Loader& load, const MixtureTensors& tensors);

  void forward(const Operations& ops, Stream stream) const override {
    mix(ops, stream.hidden, stream.hidden);
  }
  // Replaces `rows`, choosing their experts by what the router makes of `routed_by`.
  void mix(const Operations& ops, Activations rows, Activations routed_by) const;

 private:
  backend::Experts experts_;
};

std::unique_ptr<Block> load_mixture(Loader& load, const MixtureTensors& tensors);

}  // namespace relight::models
