#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "common/base/folder.h"
#include "worker/backend/weight_storage.h"
#include "worker/models/projection.h"

namespace relight::models {

// The modules of a model that an adapter may update, and where this rank keeps each.
struct AdapterTargets {
  struct Placement {
    backend::Weight* weight = nullptr;
    int64_t first_row = 0;      // In `weight`.
    checkpoint::Window window;  // In the module.
  };
  struct Module {
    int64_t outputs = 0;
    int64_t inputs = 0;
    std::vector<Placement> placements;  // None if another stage has it.
  };

  // `weight`, which may be null, is the rows of each part in turn.
  void add(std::span<const Projection> parts, backend::Weight* weight);

  std::string root;                         // What the checkpoint puts before each name...
  std::vector<std::string> possible_roots;  // ...and what an adapter may.
  std::map<std::string, Module, std::less<>> modules;
};

// Checks all of a PEFT adapter, and only then gives this rank's share to the back end.
Result<void> load_lora_adapter(int32_t id, const Folder& folder, int32_t max_rank,
                               const AdapterTargets& targets, DType float_type,
                               backend::WeightStorage& weights);

}  // namespace relight::models
