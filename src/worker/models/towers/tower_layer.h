#pragma once

#include <cstdint>

#include "worker/models/towers/tower_loader.h"

namespace relight::models {

// A transformer layer that looks both ways, and leaves all of its result in the stream.
struct TowerLayer {
  backend::Norm before_attention;
  const backend::Weight* qkv = nullptr;
  backend::Attention attention;
  const backend::Weight* output = nullptr;

  backend::Norm before_mlp;
  const backend::Weight* up = nullptr;
  int32_t mlp_width = 0;
  Activation activation;
  const backend::Weight* down = nullptr;

  void forward(const Operations& ops, const TowerBuffers& buffers) const;
};

// Heads that divide the stream equally, with the usual scale.
backend::Attention read_tower_attention(TowerLoader& load, std::string_view heads_key,
                                        int32_t default_heads);

// For a TowerShape, of a layer with an MLP of two matrices.
constexpr int64_t weights_of_layer(int64_t width, int64_t mlp_width) {
  return width * (4 * width + 2 * mlp_width);
}

}  // namespace relight::models
