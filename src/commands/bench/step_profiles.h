#pragma once

// Runs a model on the CPU in this process, and times the operations of its steps.

#include <cstdint>
#include <string>
#include <vector>

#include "common/protocol/setup.h"
#include "worker/backend/device.h"
#include "worker/backend/profile.h"

namespace relight::bench {

using backend::OperationProfile;
using backend::StepProfile;

struct StepShapes {
  int32_t input_length = 512;
  int32_t batch_size = 16;
  int32_t iterations = 31;  // Of each kind of decode step.
};

// The median step of its kind. Its operations include "other", for the time between them.
struct ProfiledStep {
  std::string_view name;
  int64_t tokens = 0;
  double seconds = 0;
  StepProfile operations;
};

struct ProfiledModel {
  DType dtype = DType::kBF16;
  std::vector<ProfiledStep> steps;
};

// Prefills each sequence in a step of its own, and then decodes the first alone, and all together.
// Only the model, its types and its quantization are read from `config`.
Result<ProfiledModel> profile_steps(protocol::WorkerConfig config, const StepShapes& shapes,
                                    backend::Device& device);

}  // namespace relight::bench
