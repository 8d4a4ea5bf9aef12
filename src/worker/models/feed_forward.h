#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/models/network.h"

namespace relight::models {

// Where a checkpoint keeps an MLP: down(activation(gate(x)) × up(x)), or without a gate,
// down(activation(up(x))).
struct MlpTensors {
  std::optional<Projection> gate;
  Projection up;
  Projection down;
};

// Under `module`: gate_proj, up_proj and down_proj.
MlpTensors separate_mlp(const checkpoint::ModelConfig& config, const std::string& module,
                        int32_t width);

// The first half of the outputs of `gate_up` is the gate.
MlpTensors fused_mlp(const Projection& gate_up, const Projection& down);

struct MixtureTensors {
  struct Shared {
    MlpTensors expert;
    std::string gate;
  };

  std::string router;
  std::vector<MlpTensors> experts;
  std::optional<Shared> shared;
};

// Experts whose matrices are stacked in two tensors.
std::vector<MlpTensors> stacked_experts(const checkpoint::ModelConfig& config,
                                        const std::string& gate_up, const std::string& down);

// The experts under `module`, however the version of transformers that saved them laid them out.
std::vector<MlpTensors> find_experts(const Loader& load, const std::string& module);

// This rank's slice of the second half of a layer.
class FeedForward {
 public:
  virtual ~FeedForward() = default;
  virtual void forward(const Operations& ops, Activations hidden) const = 0;
};

std::unique_ptr<FeedForward> load_mlp(Loader& load, const MlpTensors& tensors);
std::unique_ptr<FeedForward> load_mixture(Loader& load, const MixtureTensors& tensors);

}  // namespace relight::models
