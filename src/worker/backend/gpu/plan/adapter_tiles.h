#pragma once

#include <cstdint>
#include <span>

#include "worker/backend/gpu/plan/packet.h"
#include "worker/backend/gpu/views/views.h"

namespace relight::backend::gpu {

// The rows that have an adapter, in tiles whose `matrix` is that adapter's index.
struct AdapterTiles {
  Placed<Tile> tiles;
  Placed<int32_t> members;
  int32_t count = 0;

  // Without its matrices.
  Grouping in(const std::byte* packet) const {
    return {.tiles = tiles.in(packet), .members = members.in(packet), .tile_count = count};
  }
};

// `indices` has one for each row, or -1. If `most_adapters` is not 0, the arrays get the sizes that
// so many could need, as a graph requires.
AdapterTiles place_adapter_tiles(Packet& packet, std::span<const int32_t> indices,
                                 size_t most_adapters = 0);

}  // namespace relight::backend::gpu
