#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "common/checkpoint/matrices/stored_matrix.h"
#include "worker/models/shares.h"

namespace relight::models {

// Names a linear map in a checkpoint: a stored matrix, or some of its outputs and inputs.
struct Projection {
  checkpoint::StoredMatrix stored;
  checkpoint::Window window;
  bool biased = false;

  Projection(std::string module, int64_t outputs, int64_t inputs, bool has_bias = false)
      : stored{.module = std::move(module), .rows = outputs, .columns = inputs},
        window{.rows = {0, outputs}, .columns = {0, inputs}},
        biased(has_bias) {}

  // `part` counts from this projection's first output, or input.
  Projection outputs(Range part) const {
    Projection narrowed = *this;
    narrowed.window.rows = part.shifted(window.rows.begin);
    return narrowed;
  }
  Projection inputs(Range part) const {
    Projection narrowed = *this;
    narrowed.window.columns = part.shifted(window.columns.begin);
    return narrowed;
  }
};

}  // namespace relight::models
