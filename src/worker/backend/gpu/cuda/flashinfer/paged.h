#pragma once

// FlashInfer's paged attention on tensor cores, run from a work list that plan/attention_plan.h
// makes. To FlashInfer a "request" is the row of the step at which its queries begin.

#include <cuda_runtime.h>

#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/operands.h"

namespace relight::backend::cuda {

// One block of the grid for each item and KV head.
struct WorkItems {
  const int32_t* rows = nullptr;
  const int32_t* query_tiles = nullptr;
  const int32_t* key_chunks = nullptr;
  const bool* valid = nullptr;  // False for those that pad a graph's shape.
  int32_t count = 0;
};

struct FlashInferCall {
  Rows qkv;
  Attention attention;
  KvLayer kv;
  StepRows step;
  const int32_t* row_numbers = nullptr;  // 0, 1, 2 and so on.
  const int32_t* chunk_keys = nullptr;
  WorkItems items;

  // Dense [rows, heads, head size]. A request's output begins at row output_starts[request].
  void* out = nullptr;
  const int32_t* output_starts = nullptr;
  // If given, each request has one query and its keys are split into chunks, each with a row of
  // `out` and of this. Otherwise its queries are the rest of its sequence's span.
  float* log_sums = nullptr;
};

// Built for the head sizes in plan/attention_tiles.h. A call without items only loads the kernel. A
// failure is left for cudaGetLastError.
template <int kHeadSize>
void run_flashinfer(const FlashInferCall& call, cudaStream_t stream);

}  // namespace relight::backend::cuda
