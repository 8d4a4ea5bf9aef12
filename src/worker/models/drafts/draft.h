#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "common/checkpoint/configs/model_config.h"
#include "common/checkpoint/tensor_store.h"
#include "worker/models/drafts/drafter.h"
#include "worker/models/drafts/taps.h"
#include "worker/models/model.h"

namespace relight::models {

// A model's draft network, of any method or none, on its way through the three passes of a Loader.
// It borrows the model's config.
class Draft {
 public:
  // Reads no weight. What cannot draft for this model fails here, by name.
  static Result<Draft> survey(const checkpoint::ModelConfig& model, const DraftOptions& options,
                              int32_t tensor_ranks);
  // `model_store` is null if an earlier worker has packed everything.
  static Result<Draft> open(const checkpoint::ModelConfig& model, const LoadOptions& options,
                            checkpoint::TensorStore* model_store);

  const checkpoint::ModelConfig& config() const { return config_; }
  const std::vector<int32_t>& tapped_layers() const { return tapped_layers_; }

  // Goes on where `model` has loaded the model, and leaves its caches and any failure there.
  std::unique_ptr<Drafter> load(Loader& model, const Network& network, Stream stream,
                                const Taps& taps) const;
  Result<void> check_all_taken() const;

 private:
  Draft(const checkpoint::ModelConfig& model, DraftMethod method)
      : model_(&model), method_(method) {}

  Result<void> read_config(const Folder& folder);
  std::unique_ptr<Drafter> build(Loader& load, const Network& network, Stream stream,
                                 const Taps& taps) const;

  const checkpoint::ModelConfig* model_;
  DraftMethod method_;
  checkpoint::ModelConfig config_;
  std::vector<int32_t> tapped_layers_;

  std::unique_ptr<checkpoint::TensorStore> own_store_;
  checkpoint::TensorStore* store_ = nullptr;
  std::vector<Token> vocabulary_;
};

}  // namespace relight::models
