#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "worker/backend/adapter_storage.h"
#include "worker/models/projection.h"

namespace relight::models {

// The modules of a model that an adapter may change, and where this rank keeps each.
struct AdapterTargets {
  struct Placement {
    backend::AdaptedWeight target;
    int64_t first_row = 0;      // In the weight.
    checkpoint::Window window;  // In the module.
    int64_t gated_rows = 0;     // All of the weight's, if half of them gate the others.
  };
  struct Matrix {
    checkpoint::StoredMatrix stored;  // For a head that is tied, the embeddings.
    bool biased = false;
    std::vector<Placement> placements;  // None if another stage has it.
  };
  struct Norm {
    backend::Norm handle;  // Null if another stage has it.
    int64_t size = 0;
    float offset = 0;  // Added to each stored scale.
  };

  // `weight`, which may be null, is the rows of each part in turn.
  void add(std::span<const Projection> parts, backend::AdaptedWeight weight, bool gated = false);

  // The checkpoint's name for a module that an adapter names.
  std::string name_in_checkpoint(std::string_view name) const;

  std::string root;                         // What the checkpoint puts before each name...
  std::vector<std::string> possible_roots;  // ...and what an adapter may.
  std::map<std::string, Matrix, std::less<>> matrices;
  std::map<std::string, Norm, std::less<>> norms;
  std::string tokens;  // Two of the matrices.
  std::string head;
};

}  // namespace relight::models
