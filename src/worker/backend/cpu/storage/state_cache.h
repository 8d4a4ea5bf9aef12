#pragma once

#include <cstdint>
#include <vector>

#include "common/base/function_ref.h"
#include "worker/backend/batch.h"
#include "worker/backend/cache_layout.h"
#include "worker/backend/cpu/storage/block_memory.h"

namespace relight::backend::cpu {

// The tiles of recurrent states. `index` names one of the layout's states. Threads may call all of
// this at once.
class StateCache {
 public:
  StateCache(const StateKernels& kernels, const CacheLayout& layout, const BlockMemory& memory);

  // The tile that a span starts from, which at position 0 is zeros.
  const float* source(const SequenceSpan& span, int32_t index, int32_t tile) const {
    if (span.state.empty()) return zeros_.data();
    const TilePlace& place = layout_.states[index].tiles[tile];
    return floats(span.state[place.block]) + place.offset;
  }

  // Stores a tile and its checksum.
  void save(const StateSave& save, int32_t index, int32_t tile, const float* values) const;

  // The same, for a kernel that is given the tile's place, writes it and returns its checksum.
  void save_with(const StateSave& save, int32_t index, int32_t tile,
                 FunctionRef<uint32_t(float*)> write) const;

  // `place` is which of a state's blocks it is.
  bool is_intact(int32_t block, int32_t place) const;

 private:
  float* floats(int32_t block) const { return reinterpret_cast<float*>(memory_.values(block)); }

  const StateKernels& kernels_;
  const CacheLayout& layout_;
  const BlockMemory& memory_;
  std::vector<float> zeros_;
};

}  // namespace relight::backend::cpu
