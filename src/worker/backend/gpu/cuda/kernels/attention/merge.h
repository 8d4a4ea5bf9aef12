#pragma once

// Kernels that put the parts of a sum together, in an order that the parts alone decide.

#include <cuda_runtime.h>

#include "worker/backend/gpu/cuda/flashinfer/paged.h"
#include "worker/backend/gpu/cuda/kernels/views.h"

namespace relight::backend::cuda {

// Writes the layer's output for each of `rows` that is not -1, with the sinks.
void merge_chunks(const FlashInferCall& call, const int32_t* rows, int32_t count,
                  cudaStream_t stream);

// The one row of `out` becomes the sum of the first `count` of `parts`.
void add_parts(Rows out, Rows parts, int32_t count, cudaStream_t stream);

}  // namespace relight::backend::cuda
