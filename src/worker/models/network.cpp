#include "worker/models/network.h"

namespace relight::models {

Layers load_layers(Loader& load, FunctionRef<std::unique_ptr<Layer>(int32_t)> load_layer) {
  const Range share = load.stage_layers();
  Layers layers;
  for (auto index = static_cast<int32_t>(share.begin); index < share.end; ++index) {
    layers.push_back(load_layer(index));
    // What is not a layer counts as one more.
    load.report_progress(static_cast<double>(layers.size()) / (share.size() + 1));
  }
  return layers;
}

void load_vocabulary(Loader& load, const std::string& tokens, const std::string& head,
                     Network& network) {
  const checkpoint::ModelConfig& config = load.config();
  const bool needs_head = config.can_generate && load.is_last_stage();
  if (load.is_first_stage() || (needs_head && config.tied_embeddings)) {
    network.tokens = load.token_table(tokens, backend::WeightUse::kTable);
  }
  if (needs_head) {
    network.head = config.tied_embeddings ? network.tokens
                                          : load.token_table(head, backend::WeightUse::kLinear);
  }
  if (config.tied_embeddings || !config.can_generate) load.ignore(head);
}

}  // namespace relight::models
