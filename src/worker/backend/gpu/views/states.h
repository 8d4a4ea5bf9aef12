#pragma once

// Recurrent states as kernels see them.

#include <cstdint>

#include "worker/backend/cache_layout.h"
#include "worker/backend/gpu/views/views.h"

namespace relight::backend::gpu {

// The cache's blocks, seen as floats.
struct StateMemory {
  float* values = nullptr;
  uint32_t* checksums = nullptr;
  int64_t block_floats = 0;
  int64_t block_checksums = 0;
  PoolPieces pieces;
};

// One of a layout's states.
struct StateLayer {
  StateMemory memory;
  const TilePlace* places = nullptr;
  int32_t tiles = 0;
  int32_t tile_floats = 0;
};

// A sequence's rows in a step.
struct StateSpan {
  int32_t first_row = 0;
  int32_t count = 0;  // 0 if it only pads a graph's shape.
  int32_t first_position = 0;
  int32_t saves = 0;
  // Where in `lists` it has the blocks that it starts from, and then for each save the rows that
  // are done by then and the blocks to write.
  int32_t list = 0;
};

struct StepStates {
  const StateSpan* spans = nullptr;
  const int32_t* lists = nullptr;
  int32_t count = 0;
  int32_t state_blocks = 0;
};

}  // namespace relight::backend::gpu
