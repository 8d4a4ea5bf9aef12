#pragma once

// EAGLE-3: a head in a checkpoint of its own, as its authors or the speculators library save it.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/files/folder.h"
#include "common/checkpoint/configs/model_config.h"
#include "worker/models/drafts/head.h"

namespace relight::models {

// What a checkpoint of the speculators library says of how it is to be served.
struct SpeculatorsAdvice {
  std::string verifier;  // The model that it drafts for.
  int32_t guesses = 0;
};

// These two take config.json as it is.
std::optional<SpeculatorsAdvice> read_speculators_advice(const json::object& settings);
bool looks_like_eagle3(const json::object& settings);

Result<checkpoint::ModelConfig> read_eagle3_config(const Folder& folder);
// The model's layers whose inputs it reads. With none, it reads the model's output.
Result<std::vector<int32_t>> read_tapped_layers(const checkpoint::ModelConfig& head,
                                                const checkpoint::ModelConfig& model);
// The model's token for each of its own, or nothing if they are the same.
Result<std::vector<Token>> read_draft_vocabulary(const checkpoint::ModelConfig& head,
                                                 checkpoint::TensorStore& store);

std::unique_ptr<Drafter> load_eagle3_head(Loader& load, const checkpoint::ModelConfig& model,
                                          const Trunk& trunk, std::vector<Token> vocabulary);

}  // namespace relight::models
