#pragma once

// The kernels that write the KV cache and check it.

#include <cuda_runtime.h>

#include "common/base/cache_shape.h"
#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/operands.h"

namespace relight::backend::cuda {

// Writes the mean square of each row's queries, and of its keys: [count, 2].
void measure_heads(float* means, Rows qkv, const Attention& attention, int32_t count,
                   cudaStream_t stream);

// Applies norms that span all heads, given what each rank measured: [ranks, count, 2].
void normalize_across_heads(Rows qkv, const float* means, int32_t ranks, const Attention& attention,
                            int32_t count, cudaStream_t stream);

void rotate_and_store(Rows qkv, const Attention& attention, const KvLayer& kv, const StepRows& step,
                      Heartbeat heartbeat, cudaStream_t stream);

// Sets damaged[i] to 1 if checks[i] fails in this layer, and otherwise leaves it.
void check_blocks(int32_t* damaged, const BlockCheck* checks, int32_t count, const KvLayer& kv,
                  cudaStream_t stream);

}  // namespace relight::backend::cuda
