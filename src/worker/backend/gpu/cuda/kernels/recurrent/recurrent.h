#pragma once

#include <cuda_runtime.h>

#include "worker/backend/gpu/cuda/kernels/recurrent/state_store.h"
#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/operations/recurrent.h"

namespace relight::backend::cuda {

void convolve_rows(Rows out, Rows in, const Convolution& convolution, const StateLayer& layer,
                   const StepStates& step, cudaStream_t stream);

void scan_rows(Rows out, Rows qkv, Rows controls, const Recurrence& recurrence,
               const StateLayer& layer, const StepStates& step, cudaStream_t stream);

// For a group that ranks share: sums[row] = this rank's sum of squares.
void sum_gated_squares(float* sums, Rows values, Rows gates, const GatedNorm& norm, int32_t count,
                       cudaStream_t stream);

// If ranks share the group, `shares` has their sums, as [ranks_per_group, count].
void normalize_gated(Rows values, Rows gates, const GatedNorm& norm, const float* shares,
                     int32_t count, cudaStream_t stream);

}  // namespace relight::backend::cuda
