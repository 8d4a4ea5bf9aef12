#pragma once

// Kernels that work on each row of a step by itself.

#include <cuda_runtime.h>

#include "common/base/sampling.h"
#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/operands.h"

namespace relight::backend::cuda {

// If `residual` has data, `in` is first joined to it, and out = norm(residual). Otherwise out =
// norm(in). `out` may be `in`.
void normalize(Rows out, Rows in, Rows residual, const Norm& norm, Join join, int32_t count,
               cudaStream_t stream, AdaptedNorm adapted = {});

// sum = (sum + term) × scale
void add_rows(Rows sum, Rows term, float scale, int32_t count, cudaStream_t stream);
void multiply_rows(Rows product, Rows factor, int32_t count, cudaStream_t stream);
void clamp_rows(Rows out, Rows in, float least, float most, int32_t count, cudaStream_t stream);

// The last `size` values of each row of `out` become those of `in`.
void copy_tails(Rows out, Rows in, int32_t size, int32_t count, cudaStream_t stream);

void apply_epilogue(const Epilogue& epilogue, int32_t count, cudaStream_t stream);

void pool_rows(Rows out, Rows hidden, const PooledSpan* spans, int32_t count, Pooling pooling,
               cudaStream_t stream);

// out[i] = in[picks[i]]
void pick_rows(Rows out, Rows in, const int32_t* picks, int32_t count, cudaStream_t stream);

}  // namespace relight::backend::cuda
