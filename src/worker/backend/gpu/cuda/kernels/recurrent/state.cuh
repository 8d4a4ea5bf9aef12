#pragma once

// How a recurrent kernel reaches its state. It reads a tile from `source_tile`, and for each of the
// span's saves runs the rows up to it, writes the tile, and writes the sum of its `hash_state`s.

#include "worker/backend/gpu/cuda/kernels/recurrent/state_store.h"
#include "worker/backend/gpu/cuda/kernels/threads.cuh"

namespace relight::backend::cuda {

// For each index it is a bijection, so a change to any one value is certain to show.
__device__ __forceinline__ uint32_t hash_state(int index, float value) {
  uint32_t x = __float_as_uint(value) + (static_cast<uint32_t>(index) + 1) * 0x9e3779b9U;
  x = (x ^ x >> 16) * 0x85ebca6bU;
  return x ^ x >> 13;
}

// Null at position 0, where the state is zeros.
__device__ __forceinline__ const float* source_tile(const StateLayer& layer, const StepStates& step,
                                                    const StateSpan& span, int tile) {
  if (span.first_position == 0) return nullptr;
  const TilePlace place = layer.places[tile];
  const int32_t block = step.lists[span.list + place.block];
  return layer.memory.values + block * layer.memory.block_floats + place.offset;
}

struct TileSave {
  int32_t rows = 0;  // Of the span, that the tile is to follow.
  float* values = nullptr;
  uint32_t* checksum = nullptr;
};

__device__ __forceinline__ TileSave tile_save(const StateLayer& layer, const StepStates& step,
                                              const StateSpan& span, int save, int tile) {
  const int32_t* list = step.lists + span.list + step.state_blocks;
  list += int64_t{save} * (1 + step.state_blocks);
  const TilePlace place = layer.places[tile];
  const int32_t block = list[1 + place.block];
  const StateMemory& memory = layer.memory;
  return {list[0], memory.values + block * memory.block_floats + place.offset,
          memory.checksums + block * memory.block_checksums + place.index};
}

}  // namespace relight::backend::cuda
