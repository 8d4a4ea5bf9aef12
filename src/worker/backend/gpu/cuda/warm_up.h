#pragma once

#include "common/base/result.h"
#include "worker/backend/gpu/cuda/runtime/blas.h"
#include "worker/backend/gpu/cuda/runtime/card.h"

namespace relight::backend::cuda {

// CUDA loads each kernel at its first use, which should not be in the first step after a fault.
// This loads all of ours, and those that cuBLASLt picks for a typical matrix.
Result<void> warm_up(const Card& card, Blas& blas);

}  // namespace relight::backend::cuda
