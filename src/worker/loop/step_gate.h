#pragma once

#include "common/base/progress.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight::worker {

// Lets a test decide when steps run, so that its fault lands in the middle of a request however
// fast the machine is. RELIGHT_STEP_GATE names a FIFO. While anyone has it open for writing, each
// step waits for one byte from it. Without the variable, the gate is always open.
class StepGate {
 public:
  StepGate() = default;
  static Result<StepGate> open(Progress& progress);

  // A worker that waits here shows signs of life, and so is not taken for hung.
  void pass() const;

 private:
  UniqueFd fifo_;
  Progress* progress_ = nullptr;
};

}  // namespace relight::worker
