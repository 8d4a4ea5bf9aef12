#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/base/draft_method.h"
#include "common/base/files/folder.h"
#include "common/base/memory/vault.h"
#include "common/base/result.h"
#include "worker/backend/backend.h"

namespace relight::checkpoint {
struct ModelConfig;
}

namespace relight::models {

class Drafter;

struct DraftOptions {
  DraftMethod method = DraftMethod::kNone;
  Folder folder;  // Unless its weights are among the model's.
  Encoding quantize_to = Encoding::kFloat;
};

struct LoadOptions {
  Folder folder;
  DType dtype = DType::kBF16;  // What unquantized matrices are converted to.
  Encoding quantize_to = Encoding::kFloat;
  int32_t max_model_len = 0;

  int32_t tensor_rank = 0;
  int32_t tensor_ranks = 1;
  int32_t stage = 0;
  int32_t stages = 1;
  int32_t view_levels = 1;  // As in TowerShape.

  Vault* adapter_vault = nullptr;  // The back end's, or null if no adapter will be loaded.

  // Told how much of this rank's share has been loaded, from 0 to 1.
  void (*report_progress)(double) = nullptr;

  DraftOptions draft;
};

// One rank's part of a model, loaded into a back end that must outlive it.
class Model {
 public:
  virtual ~Model() = default;

  // Runs the prepared batch: embed or receive, this stage's layers, then send, or sample and pool.
  virtual void forward() = 0;
  // Turns the embeddings that were collected for these sequences into what the model's head gives.
  virtual void finish_pooling(std::span<const backend::SequenceSpan> /*sequences*/,
                              std::span<std::vector<float>> /*embeddings*/) const {}
  // Null unless there is a draft network, and this is the last stage.
  virtual Drafter* drafter() { return nullptr; }

  // A PEFT adapter. On failure the model serves as before.
  virtual Result<void> load_adapter(int32_t id, const Folder& folder, int32_t max_rank) = 0;
  // Gives back the memory of all other adapters, whichever worker loaded them.
  virtual Result<void> keep_adapters(std::span<const int32_t> ids) = 0;
};

// Ends with Backend::finish_loading. `vault` is the back end's.
Result<std::unique_ptr<Model>> load_model(const checkpoint::ModelConfig& config,
                                          const LoadOptions& options, backend::Backend& backend,
                                          Vault& vault);

}  // namespace relight::models
