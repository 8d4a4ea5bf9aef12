#pragma once

// The checkpoints of tests/fixtures/make/towers.py, without a front.

#include <array>
#include <vector>

#include "tests/worker/models/ranks.h"
#include "worker/models/towers/tower.h"

namespace relight::models {

inline constexpr std::array kSeeingFixtures = {
    "seeing-smolvlm", "seeing-qwen3-vl", "seeing-qwen3-vl-moe", "seeing-qwen3_5",
    "seeing-gemma3",  "seeing-gemma4",   "seeing-gemma4-large", "seeing-gemma4-unified"};

// One rank's tower, and the picture of the checkpoint's expected.json.
class TestTower {
 public:
  TestTower(const Deployment& deployment, Vault& vault);

  Tower* operator->() const { return tower_.get(); }
  const ViewPlace& place() const { return place_; }

  // Starts on that picture, or with a `shade` on another like it.
  std::shared_ptr<Sight> look(int32_t stages, int shade = 0);

 private:
  alignas(4096) Progress progress_{};
  ViewPlace place_;
  std::unique_ptr<backend::Device> device_;
  std::unique_ptr<Tower> tower_;
};

// The largest error in the logprobs of the reply to that picture.
double seeing_error(Deployment deployment);

}  // namespace relight::models
