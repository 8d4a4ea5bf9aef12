#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/function_ref.h"
#include "worker/backend/operations.h"
#include "worker/models/loader.h"

namespace relight::models {

using backend::Activation;
using backend::Activations;
using backend::Operations;

// What flows from layer to layer. Its value is `hidden` joined to `residual`, which is left to the
// next add_norm so that the two fuse.
struct Stream {
  Activations hidden;
  Activations residual;
};

// This rank's share of a mixer, which looks along a sequence, or of a feed-forward, which does not.
class Block {
 public:
  virtual ~Block() = default;
  // Replaces `stream.hidden` with its output, summed over the ranks.
  virtual void forward(const Operations& ops, Stream stream) const = 0;
  // Writes to the cache what `forward` would, and may leave the stream useless.
  virtual void store(const Operations& ops, Stream stream) const { forward(ops, stream); }
};

class Layer {
 public:
  virtual ~Layer() = default;
  virtual void forward(const Operations& ops, Stream stream) const = 0;
  // As a Block's.
  virtual void store(const Operations& ops, Stream stream) const { forward(ops, stream); }
  // How it joins the stream that it is given.
  virtual backend::Join input_join() const { return {}; }
};

using Layers = std::vector<std::unique_ptr<Layer>>;

// One rank's part of any architecture.
struct Network {
  // On the first stage. A draft head needs the tokens on the last too.
  const backend::Weight* tokens = nullptr;
  float embedding_scale = 1;
  std::optional<backend::Norm> embedding_norm;
  const backend::Weight* positions = nullptr;  // If they are learned.
  backend::Vector second_type;  // What the tokens of a pair's second text have besides.

  Layers layers;

  // On the last stage.
  backend::Join final_join;
  backend::Norm final_norm;
  backend::Head head;        // It has a weight if the model generates.
  std::string logits_table;  // The module that would be that weight.

  // What comes before the layers, and after them.
  void embed(const Operations& ops, Stream stream) const;
  void normalize_output(const Operations& ops, Stream stream) const;
};

// Makes each of this stage's layers, given its index in the model.
Layers load_layers(Loader& load, FunctionRef<std::unique_ptr<Layer>(int32_t)> load_layer);

// The two matrices that have a row for each token.
struct VocabularyTensors {
  std::string tokens;
  std::string head = "lm_head";
  bool quantizable = true;  // By --quantization.
};

// Sets `tokens` and the head's weight, which may be one matrix.
void load_vocabulary(Loader& load, const VocabularyTensors& tensors, Network& network);

}  // namespace relight::models
