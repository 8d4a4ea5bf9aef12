#pragma once

// What the decoders have in common.

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "worker/models/network.h"

namespace relight::models {

struct LayerName {
  int32_t index = 0;
  std::string prefix;  // "model.layers.0."
  std::string root;    // "model."

  std::string operator+(const char* module) const { return prefix + module; }
};

// stream += after(block(before(stream)))
struct Branch {
  backend::Norm before;
  std::unique_ptr<Block> block;  // Null if the layer has no such branch.
  backend::Norm after;           // Optional.
};

struct Branches {
  Branch mixer;
  Branch feed_forward;
  backend::Join join;
  float input_scale = 1;          // Multiplies the whole stream as it enters the layer.
  bool normalizes_input = false;  // The stream goes on from the output of the first norm.
};

std::unique_ptr<Layer> make_layer(const LayerName& layer, Branches branches);

// One with Llama's names for its two norms.
std::unique_ptr<Layer> load_llama_layer(Loader& load, const LayerName& layer, NormStyle norms,
                                        std::unique_ptr<Block> mixer,
                                        std::unique_ptr<Block> feed_forward,
                                        backend::Join join = {});

// With the epsilon that `rms_norm_eps` gives.
NormStyle read_norms(const Loader& load, NormKind kind = NormKind::kRms);

// Each layer's entry of `layer_types`, which must be among `known`. In files that have no such
// list, `rule` gives it.
std::vector<std::string> read_layer_types(const Loader& load,
                                          std::initializer_list<std::string_view> known,
                                          FunctionRef<std::string_view(int32_t)> rule);

struct DecoderNames {
  const char* tokens = "embed_tokens";
  const char* final_norm = "norm";
  const char* layers = "layers";
};

// All that is around the layers.
Network load_decoder(Loader& load, NormStyle norms,
                     FunctionRef<std::unique_ptr<Layer>(const LayerName&)> load_layer,
                     DecoderNames names = {});

}  // namespace relight::models
