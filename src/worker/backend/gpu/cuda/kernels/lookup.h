#pragma once

// Kernels that read whole rows of a packed matrix, in any encoding.

#include <cuda_runtime.h>

#include "worker/backend/gpu/cuda/kernels/views.h"

namespace relight::backend::cuda {

void embed_tokens(const Embedding& embedding, const StepRows& step, cudaStream_t stream);

// The same for `low_rank` in place of `hidden`, from the table of each row's adapter.
void embed_by_adapter(Rows low_rank, const Matrix* tables, const Embedding& embedding,
                      const StepRows& step, cudaStream_t stream);

void add_position_rows(Rows hidden, const Matrix& table, const StepRows& step, cudaStream_t stream);

}  // namespace relight::backend::cuda
