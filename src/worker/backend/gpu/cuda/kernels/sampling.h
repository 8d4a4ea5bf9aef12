#pragma once

#include <cuda_runtime.h>

#include "worker/backend/batch.h"
#include "worker/backend/gpu/cuda/kernels/draw_task.h"
#include "worker/backend/gpu/cuda/kernels/views.h"

namespace relight::backend::cuda {

// A slice of a step's draws, each with a row of `logits`.
struct Sampling {
  Rows logits;            // The head's product, as floats. It is overwritten.
  float* work = nullptr;  // Of the same shape.
  float scale = 1;
  float softcap = 0;
  LogprobsMode mode = LogprobsMode::kRawLogprobs;

  const DrawTask* tasks = nullptr;
  const uint32_t* masks = nullptr;
  const LogitEdit* edits = nullptr;
  int32_t count = 0;

  DrawResult* results = nullptr;
  TokenLogprob* tops = nullptr;  // Each draw's are in no particular order.
  Token* last_tokens = nullptr;
};

void draw_tokens(const Sampling& sampling, cudaStream_t stream);

}  // namespace relight::backend::cuda
