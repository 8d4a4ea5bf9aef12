#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/base/files/folder.h"
#include "common/base/result.h"
#include "common/checkpoint/configs/model_config.h"
#include "common/checkpoint/tensor_store.h"
#include "worker/backend/batch.h"
#include "worker/models/load_record.h"

namespace relight::models {

// Takes what a back end has pooled to the model's output: an embedding, or a classifier's logits.
// That is one small vector a sequence, so it is done on the host, in float32 on every device.
class Pooler {
 public:
  struct Sources {
    const Folder& folder;
    checkpoint::TensorStore* store;  // Null if the record is complete.
    LoadRecord& record;
    std::string token_table;  // The matrix that gives a language model's logits.
  };

  Pooler() = default;
  static Result<Pooler> load(const checkpoint::ModelConfig& config, const Sources& sources);

  // `pooled` has an entry for each of the sequences that is pooled.
  void finish(std::span<const backend::SequenceSpan> sequences,
              std::span<std::vector<float>> pooled) const;

 private:
  struct Step {
    checkpoint::HeadLayer layer;
    size_t inputs = 0;
    std::vector<float> weights;
    std::vector<float> bias;      // These two may be empty.
    std::vector<float> shortcut;  // The weights through which the input is added.

    void apply(std::span<std::vector<float>> batch) const;
    void apply_dense(std::span<std::vector<float>> batch) const;
    void apply_norm(std::span<float> row) const;
  };

  static Result<Step> load_step(const checkpoint::ModelConfig& config, const Sources& sources,
                                const checkpoint::HeadLayer& layer, int64_t inputs);
  static Result<Step> load_token_head(const checkpoint::ModelConfig& config,
                                      const Sources& sources);
  std::vector<float> reduce(std::span<const float> rows, size_t first_row) const;

  size_t hidden_size_ = 0;
  std::vector<Pooling> host_modes_;  // Empty if the back end's pooling is all there is.
  bool skips_prompt_ = false;
  std::vector<Step> steps_;
};

}  // namespace relight::models
