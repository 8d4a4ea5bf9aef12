#pragma once

// What a kind of tower gives `load_tower`.

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "worker/models/towers/canvas.h"
#include "worker/models/towers/tower.h"
#include "worker/models/towers/tower_loader.h"

namespace relight::models {

inline constexpr int32_t kLargestPatch = 256;
inline constexpr int32_t kLargestMerge = 16;
inline constexpr int32_t kLongestPatchSide = 8192;

class TowerNetwork {
 public:
  virtual ~TowerNetwork() = default;

  virtual PatchFormat patch_format() const { return {}; }
  // Starts the stream.
  virtual void embed(Canvas& canvas, std::span<const float> patches) const = 0;
  // Moves the stream on, and writes those levels of `embeddings` that are then due.
  virtual void run_stage(Canvas& canvas, int32_t stage, std::span<float> embeddings) const = 0;
};

struct TowerFamily {
  std::vector<std::string_view> classes;
  Processor processor = Processor::kIdefics3;
  std::vector<std::string_view> modules;  // Its weights are under one, with or without "model.".

  // The tokens' width is filled in. `vision` is the model's vision_config.
  void (*outline)(const Fields& model, const Fields& vision, TowerShape& shape) = nullptr;
  std::unique_ptr<TowerNetwork> (*load)(TowerLoader&) = nullptr;
};

template <typename Network>
std::unique_ptr<TowerNetwork> load_network(TowerLoader& load) {
  return std::make_unique<Network>(load);
}

std::vector<TowerFamily> siglip_towers();
std::vector<TowerFamily> qwen_towers();
std::vector<TowerFamily> gemma4_towers();

}  // namespace relight::models
