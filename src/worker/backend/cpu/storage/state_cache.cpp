#include "worker/backend/cpu/storage/state_cache.h"

#include <algorithm>

namespace relight::backend::cpu {

StateCache::StateCache(const StateKernels& kernels, const CacheLayout& layout,
                       const BlockMemory& memory)
    : kernels_(kernels), layout_(layout), memory_(memory) {
  int32_t largest = 0;
  for (const CacheLayout::State& state : layout.states) {
    largest = std::max(largest, state.tile_floats);
  }
  zeros_.resize(round_up(largest, kTileAlignment));
}

void StateCache::save(const StateSave& save, int32_t index, int32_t tile,
                      const float* values) const {
  save_with(save, index, tile, [&](float* out) {
    return kernels_.store(out, values, layout_.states[index].tile_floats);
  });
}

void StateCache::save_with(const StateSave& save, int32_t index, int32_t tile,
                           FunctionRef<uint32_t(float*)> write) const {
  const TilePlace& place = layout_.states[index].tiles[tile];
  const int32_t block = save.blocks[place.block];
  memory_.checksums(block)[place.index] = write(floats(block) + place.offset) ^ kWritten;
}

bool StateCache::is_intact(int32_t block, int32_t place) const {
  for (int32_t i = 0; i < layout_.tiles_per_block; ++i) {
    const TileExtent& tile = layout_.extents[int64_t{place} * layout_.tiles_per_block + i];
    if (tile.floats == 0) break;
    const uint32_t found = kernels_.checksum(floats(block) + tile.offset, tile.floats);
    if ((found ^ kWritten) != memory_.checksums(block)[i]) return false;
  }
  return true;
}

}  // namespace relight::backend::cpu
