#pragma once

// What the decoders have in common.

#include <cstdint>
#include <memory>
#include <string>

#include "worker/models/attention.h"
#include "worker/models/feed_forward.h"
#include "worker/models/network.h"

namespace relight::models {

// Normalises before attention, and again before the MLP or the experts.
class DecoderLayer final : public Layer {
 public:
  struct Parts {
    backend::Norm attention_norm;
    SelfAttention attention;
    backend::Norm feed_forward_norm;
    std::unique_ptr<FeedForward> feed_forward;
  };

  DecoderLayer(const checkpoint::ModelConfig& config, int32_t index, Parts parts);

  void forward(const Operations& ops, Stream stream) const override;

 private:
  Parts parts_;
  backend::Join join_input_;
  backend::Join join_attention_;
};

// One layer of a model that names its modules as Llama does.
struct LayerName {
  int32_t index = 0;
  std::string prefix;  // "model.layers.0."

  std::string operator+(const char* module) const { return prefix + module; }
};

// A DecoderLayer with Llama's two norms.
std::unique_ptr<Layer> load_llama_layer(Loader& load, const LayerName& layer,
                                        const AttentionTensors& attention,
                                        std::unique_ptr<FeedForward> feed_forward);

// All that is around the layers, named as in Llama.
Network load_decoder(Loader& load, FunctionRef<std::unique_ptr<Layer>(const LayerName&)> load_layer,
                     NormKind final_norm = NormKind::kRms);

}  // namespace relight::models
