#pragma once

// Kernels that round a product's inputs to FP8, with scales that take the largest value of each
// part to the largest of FP8.

#include <cuda_runtime.h>

#include "worker/backend/gpu/cuda/kernels/views.h"

namespace relight::backend::cuda {

inline constexpr int32_t kFp8Block = 128;

// A part is a row.
void round_rows(Rows out, float* scales, Rows in, int32_t count, cudaStream_t stream);

// A part is a block of a row, and `scales` is [blocks, padded_count]. The padding gets zeros.
void round_blocks(Rows out, float* scales, Rows in, int32_t count, int32_t padded_count,
                  cudaStream_t stream);

}  // namespace relight::backend::cuda
