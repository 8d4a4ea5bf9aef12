#include "worker/models/family.h"

namespace relight::models {

void read_outline(const Fields& fields, checkpoint::ModelConfig& config) {
  config.vocabulary = fields.size("vocab_size");
  config.hidden_size = fields.integer("hidden_size", 1, kWidestRow);
  config.layers = fields.integer("num_hidden_layers", 1, kMostLayers);
}

void add_score_head(const Fields& /*fields*/, checkpoint::ModelConfig& config) {
  config.pooler.head = {{.module = "score", .outputs = config.pooler.width(config.hidden_size)}};
}

}  // namespace relight::models
