#pragma once

// What the encoders of BERT's shape have in common: learned positions, biases everywhere, and a
// layer norm after each block.

#include <cstdint>
#include <string>

#include "worker/models/network.h"
#include "worker/models/parts/attention.h"

namespace relight::models {

// These are BERT's. All but the first are under each layer.
struct EncoderNames {
  const char* layers = "encoder.layer";
  const char* query = "attention.self.query";
  const char* key = "attention.self.key";
  const char* value = "attention.self.value";
  const char* output = "attention.output.dense";
  const char* attention_norm = "attention.output.LayerNorm";
  const char* up = "intermediate.dense";
  const char* down = "output.dense";
  const char* mlp_norm = "output.LayerNorm";
};

struct EncoderTensors {
  std::string root;
  EncoderNames names;
  int32_t token_types = 0;
  backend::Vector distance_bias;
};

// The table of positions may start with rows that are never used.
void read_encoder_outline(const Fields& fields, checkpoint::ModelConfig& config,
                          int32_t unused_positions);

// For tokens, "classifier". For a sequence, `dense` and its function, and then `last`.
void add_encoder_head(checkpoint::ModelConfig& config, const char* dense, VectorFunction function,
                      const char* last);

Network load_encoder(Loader& load, const EncoderTensors& tensors);

}  // namespace relight::models
