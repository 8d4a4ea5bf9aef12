#pragma once

#include <cuda_runtime.h>

#include "worker/backend/batch.h"
#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/gpu/views/draw_task.h"

namespace relight::backend::cuda {

void draw_tokens(const Sampling& sampling, cudaStream_t stream);

}  // namespace relight::backend::cuda
