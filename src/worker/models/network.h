#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "common/base/function_ref.h"
#include "worker/backend/backend.h"
#include "worker/models/loader.h"

namespace relight::models {

using backend::Activations;
using backend::Operations;

// What flows from layer to layer. Its value is `hidden` joined to `residual`, which is left to the
// next add_norm so that the two fuse.
struct Stream {
  Activations hidden;
  Activations residual;
};

class Layer {
 public:
  virtual ~Layer() = default;
  virtual void forward(const Operations& ops, Stream stream) const = 0;
};

using Layers = std::vector<std::unique_ptr<Layer>>;

// One rank's part of any architecture.
struct Network {
  // On the first stage.
  const backend::Weight* tokens = nullptr;
  const backend::Weight* positions = nullptr;  // If they are learned.

  Layers layers;

  // On the last stage.
  backend::Norm final_norm;
  const backend::Weight* head = nullptr;  // If the model generates.
};

// Makes each of this stage's layers, given its index in the model.
Layers load_layers(Loader& load, FunctionRef<std::unique_ptr<Layer>(int32_t)> load_layer);

// Sets `tokens` and `head`, which may be one matrix.
void load_vocabulary(Loader& load, const std::string& tokens, const std::string& head,
                     Network& network);

// The architectures. Mistral and Granite differ from Llama only in their configuration.
Network load_llama(Loader& load);
Network load_mixtral(Loader& load);
Network load_qwen(Loader& load);
Network load_granite_moe(Loader& load);
Network load_gemma(Loader& load);
Network load_phi3(Loader& load);
Network load_gpt2(Loader& load);
Network load_bert(Loader& load);

}  // namespace relight::models
