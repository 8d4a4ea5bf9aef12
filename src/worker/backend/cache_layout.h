#pragma once

// What layers ask of the cache, and where that puts each of them in its blocks.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/base/cache_shape.h"
#include "worker/backend/operands.h"

namespace relight::backend {

struct BackendConfig;

// This rank's share of one attention layer.
struct KvShape {
  int32_t heads = 0;  // Of queries, for a back end that plans attention in `prepare`.
  int32_t kv_heads = 0;
  int32_t head_size = 0;
  int32_t window = 0;       // A query sees this many positions, its own included; 0 is all.
  int32_t latent_size = 0;  // Unless 0, a head has no value: so much of its key serves.
  bool is_draft = false;    // Such layers are one group, which keeps every position.

  static KvShape of(const Attention& attention) {
    return {attention.heads, attention.kv_heads, attention.head_size, attention.window,
            attention.latent_size};
  }
  int32_t vectors_per_position() const { return latent_size != 0 ? kv_heads : 2 * kv_heads; }
};

// This rank's share of something that one recurrent layer carries from position to position. Each
// tile is contiguous float32, is written whole, and has a checksum.
struct StateShape {
  int32_t tiles = 0;
  int32_t tile_floats = 0;
};

// Those of one pipeline stage. An operation names its cache by its index here.
struct CacheNeeds {
  std::vector<KvShape> kv;
  std::vector<StateShape> states;
  std::optional<KvShape> encoder;  // Attention that keeps nothing from step to step.
};

// Tiles start on multiples of this many floats, and own the rest of their last.
inline constexpr int32_t kTileAlignment = 16;

struct TilePlace {
  int32_t block = 0;   // Among a state's.
  int32_t index = 0;   // Among that block's tiles, and so among its checksums.
  int64_t offset = 0;  // In floats.
};

struct TileExtent {
  int64_t offset = 0;
  int32_t floats = 0;  // 0 where a block has fewer tiles than the fullest.
};

// One stage's part of the cache.
struct CacheLayout {
  struct Kv {
    KvShape shape;
    int32_t column = 0;
  };
  struct State {
    int32_t tile_floats = 0;
    std::vector<TilePlace> tiles;
  };

  CacheShape shape;  // The same on every rank.
  std::vector<Kv> kv;
  std::vector<State> states;
  std::optional<KvShape> encoder;

  // The tiles again, by where they lie: [shape.state_blocks, tiles_per_block].
  std::vector<TileExtent> extents;
  int32_t tiles_per_block = 0;
  int64_t floats_per_block = 0;  // In the fullest.
};

// Chooses the size of block that wastes least. It goes by the plain size of each value and looks at
// every stage, so ranks agree on the shape whatever their devices and formats.
CacheLayout lay_out_cache(std::span<const CacheNeeds> stages, const BackendConfig& config);

}  // namespace relight::backend
