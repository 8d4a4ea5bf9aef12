#pragma once

// The views that all GPUs share, and those that only CUDA's kernels take.

#include <cstdint>

#include "worker/backend/gpu/views/arguments.h"
#include "worker/backend/gpu/views/states.h"
#include "worker/backend/gpu/views/views.h"

namespace relight::backend::cuda {

using namespace gpu;

// A counter that the device advances and publishes in host memory.
struct Heartbeat {
  uint64_t* count = nullptr;
  uint64_t* published = nullptr;
};

}  // namespace relight::backend::cuda
