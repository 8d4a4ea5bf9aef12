#pragma once

// The matrix products that cuBLASLt does not offer: with quantized weights, and grouped by expert
// or by adapter. The order of each sum depends on the matrix's width alone.

#include <cuda_runtime.h>

#include "worker/backend/gpu/cuda/kernels/views.h"

namespace relight::backend::cuda {

void multiply(const Product& product, int32_t multiprocessors, cudaStream_t stream);

// Writes each output row's input to that row of `arranged`, in its matrix's order of columns and
// padded with zeros. Returns the same product reading from there.
Product arrange_inputs(Rows arranged, const Product& product, cudaStream_t stream);

}  // namespace relight::backend::cuda
