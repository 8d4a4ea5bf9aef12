#pragma once

// FlashInfer's paged attention for every card, run from the work lists of plan/attention_plan.h.

#include <cuda_runtime.h>

#include "worker/backend/gpu/cuda/flashinfer/paged_layer.h"
#include "worker/backend/gpu/cuda/plan/attention_tiles.h"

namespace relight::backend::cuda {

// One block of the grid for each KV head.
struct WorkItems {
  const int32_t* requests = nullptr;
  const int32_t* query_tiles = nullptr;
  const int32_t* key_chunks = nullptr;
  const bool* valid = nullptr;  // False for those that pad a graph's shape.
  int32_t count = 0;
};

// What attention to each chunk of a row's keys gave, before they are put together.
struct PartialAttention {
  void* outputs = nullptr;          // [chunks, heads, head size], of the queries' type.
  float* log_sums = nullptr;        // [chunks, heads]: log2 of the softmax's denominator.
  const int32_t* starts = nullptr;  // Each row's first.
  const int32_t* chunk_keys = nullptr;
};

struct FlashInferCall {
  PagedLayer layer;
  const int32_t* row_numbers = nullptr;  // 0, 1, 2 and so on.
  Tiling tiling = Tiling::kWhole;
  WorkItems items;
  PartialAttention partial;  // It gets the output, without the sinks, unless the tiling is kWhole.
};

// Built for the head sizes of plan/attention_tiles.h. A failure is left for cudaGetLastError.
template <int kHeadSize>
struct FlashInfer {
  // Has the driver load the kernels, which it would otherwise do in a step.
  static void load();
  static void run(const FlashInferCall& call, cudaStream_t stream);
};

}  // namespace relight::backend::cuda
