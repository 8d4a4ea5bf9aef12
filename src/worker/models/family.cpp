#include "worker/models/family.h"

#include <fmt/format.h>

namespace relight::models {

void read_outline(const Fields& fields, checkpoint::ModelConfig& config) {
  config.vocabulary = fields.size("vocab_size");
  config.hidden_size = fields.integer("hidden_size", 1, kWidestRow);
  config.layers = fields.integer("num_hidden_layers", 1, kMostLayers);
}

void add_score_head(const Fields& /*fields*/, checkpoint::ModelConfig& config) {
  config.pooler.head = {{.module = "score", .outputs = config.pooler.width(config.hidden_size)}};
}

Result<std::unique_ptr<checkpoint::TensorStore>> open_store(const Folder& folder,
                                                            const Family& family) {
  auto store =
      std::make_unique<checkpoint::TensorStore>(TRY(checkpoint::TensorStore::open_folder(folder)));
  for (const std::string_view module : family.unused) {
    store->ignore(module);
    store->ignore(fmt::format("model.{}", module));
  }
  return store;
}

}  // namespace relight::models
