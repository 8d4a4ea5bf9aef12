#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "worker/backend/gpu/cuda/kernels/views.h"

namespace relight::backend::cuda {

// Sets damaged[i] to 1 if checks[i] fails, and otherwise leaves it. The part of each check is its
// place in a state, and `extents` is the layout's.
void check_states(int32_t* damaged, const BlockCheck* checks, int32_t count,
                  const StateMemory& memory, const TileExtent* extents, int32_t tiles_per_block,
                  cudaStream_t stream);

}  // namespace relight::backend::cuda
