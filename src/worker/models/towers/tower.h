#pragma once

// Vision towers, which turn a view's pixels into the embeddings of its tokens.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/base/views.h"
#include "worker/backend/device.h"
#include "worker/models/model.h"

namespace relight::checkpoint {
class TensorStore;
}

namespace relight::models {

// Which of transformers' processors prepares a tower's pictures.
enum class Processor : uint8_t { kIdefics3, kGemma3, kGemma4, kQwen };

struct TowerOutline {
  TowerShape shape;
  Processor processor = Processor::kIdefics3;
};

// Whether the checkpoint is of a class that Relight has a tower for, and has kept its weights.
bool has_tower(const checkpoint::ModelConfig& config, const checkpoint::TensorStore& tensors);
Result<TowerOutline> read_tower_outline(const checkpoint::ModelConfig& config);

// What has come of one view so far.
struct Sight {
  int32_t columns = 0;  // In tokens.
  int32_t rows = 0;
  int32_t stages = 0;
  std::vector<float> stream;      // Of an unfinished one, while the tower works on another.
  std::vector<float> embeddings;  // [levels, tokens, token width]
};

// A tower has a back end of its own, whose rows are one view's patches, so nothing that the decoder
// keeps for each row grows with the size of a picture. Each rank that has one holds all of it.
class Tower {
 public:
  virtual ~Tower() = default;

  virtual const TowerShape& shape() const = 0;
  virtual backend::DeviceUsage usage() const = 0;

  // Runs its next stages, of which the first reads `pixels`. Where it pauses changes no bit.
  virtual Result<void> advance(const std::shared_ptr<Sight>& sight, int32_t end_stage,
                               std::span<const uint8_t> pixels) = 0;
};

struct TowerOptions {
  Folder folder;
  backend::BackendConfig decoder;  // The tower has its types, and the first call on its budget.
  int32_t most_tokens = 0;
  std::vector<float> scales;  // For each colour: the input is pixel × scale + offset.
  std::vector<float> offsets;
};

// Its weights go into the vault, under names that the decoder's do not have.
Result<std::unique_ptr<Tower>> load_tower(const checkpoint::ModelConfig& config,
                                          const TowerOptions& options, backend::Device& device,
                                          Vault& vault, Progress& progress);

}  // namespace relight::models
