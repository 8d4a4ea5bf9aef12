#pragma once

// The kernels around a mixture's two grouped products. An "assignment" is one of a row's experts:
// number row × top_k + j is its j-th, in order of index.

#include <cuda_runtime.h>

#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/operands.h"

namespace relight::backend::cuda {

inline constexpr int32_t kMaxExperts = 1024;

struct Routing {
  Rows logits;  // Floats, one an expert.
  int32_t count = 0;
  Router router;
  int32_t* experts = nullptr;  // Both are written, one an assignment.
  float* weights = nullptr;
};

void route(const Routing& routing, cudaStream_t stream);

struct ExpertTiles {
  Tile* tiles = nullptr;  // All `tile_count` are written.
  int32_t* members = nullptr;
  int32_t tile_count = 0;
  int32_t tile_size = 0;
  // The routing's rows begin at `first_row` of the step. Those that only pad it get no tile.
  const int32_t* live_count = nullptr;
  int32_t first_row = 0;
};

void group_by_expert(const ExpertTiles& out, const Routing& routing, cudaStream_t stream);

// Member row × heads + head of a product goes to the matrix `head`. Each head has its own tiles.
void group_by_head(const ExpertTiles& out, int32_t heads, int32_t count, cudaStream_t stream);

struct Mixture {
  Rows out;
  Rows assignments;
  Rows shared;       // The shared expert's output, if it has data.
  Rows shared_gate;  // Likewise.
};

void mix_experts(const Mixture& mixture, const Routing& routing, cudaStream_t stream);

}  // namespace relight::backend::cuda
