#pragma once

// Plain attention, for encoders and for the head sizes that FlashInfer is not built for. Keys are
// taken in tiles aligned to their positions, so neither batch nor chunking changes a sum.

#include <cuda_runtime.h>

#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/operands.h"

namespace relight::backend::cuda {

// With `only_views`, rows of text are left alone.
void attend_to_cache(Rows out, Rows qkv, const Attention& attention, const KvLayer& kv,
                     const StepRows& step, Heartbeat heartbeat, cudaStream_t stream,
                     bool only_views = false);

void attend_to_sequence(Rows out, Rows qkv, const Attention& attention, const StepRows& step,
                        Heartbeat heartbeat, cudaStream_t stream);

// Applies the output gate, which attention itself leaves out.
void gate_heads(Rows out, Rows qkv, const Attention& attention, int32_t count, cudaStream_t stream);

}  // namespace relight::backend::cuda
