#include "worker/models/family.h"

namespace relight::models {

void read_outline(const Fields& fields, checkpoint::ModelConfig& config) {
  config.vocabulary = fields.size("vocab_size");
  config.hidden_size = fields.integer("hidden_size", 1, kWidestRow);
  config.layers = fields.integer("num_hidden_layers", 1, kMostLayers);
}

}  // namespace relight::models
