#pragma once

// The kernels around a mixture's two grouped products.

#include <cuda_runtime.h>

#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/operands.h"

namespace relight::backend::cuda {

void route(const Routing& routing, cudaStream_t stream);

void group_by_expert(const ExpertTiles& out, const Routing& routing, cudaStream_t stream);

// Member row × heads + head of a product goes to the matrix `head`. Each head has its own tiles.
void group_by_head(const ExpertTiles& out, int32_t heads, int32_t count, cudaStream_t stream);

void mix_experts(const Mixture& mixture, const Routing& routing, cudaStream_t stream);

}  // namespace relight::backend::cuda
