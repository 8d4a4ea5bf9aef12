#include "worker/backend/cache_layout.h"

#include <gtest/gtest.h>

#include <vector>

#include "worker/backend/device.h"

namespace relight::backend {
namespace {

constexpr BackendConfig kLongContext{.max_model_len = 1 << 17};

// Every `period`th layer is of the second kind.
CacheNeeds interleaved(int32_t layers, int32_t period, KvShape usual, KvShape other) {
  CacheNeeds needs;
  for (int32_t layer = 1; layer <= layers; ++layer) {
    needs.kv.push_back(layer % period == 0 ? other : usual);
  }
  return needs;
}

CacheShape shape_of(const std::vector<CacheNeeds>& stages) {
  return lay_out_cache(stages, kLongContext).shape;
}

TEST(CacheLayout, LayersOfOneKindShareOneBlockHoweverTheyAreStaged) {
  const KvShape layer{.kv_heads = 8, .head_size = 128};
  EXPECT_EQ(shape_of({{.kv = std::vector(31, layer)}}), CacheShape::plain());
  EXPECT_EQ(shape_of({{.kv = std::vector(3, layer)}, {.kv = std::vector(2, layer)}}),
            CacheShape::plain());
  EXPECT_EQ(shape_of({{.encoder = layer}}), CacheShape());
}

TEST(CacheLayout, AWindowThatTheContextCannotFillIsFullAttention) {
  EXPECT_EQ(shape_of({{.kv = {{.kv_heads = 1, .head_size = 64, .window = 1 << 17}}}}),
            CacheShape::plain());
}

TEST(CacheLayout, BlocksAreCutToWasteLittleInFewColumns) {
  const KvShape full{.kv_heads = 16, .head_size = 128};
  const KvShape local{.kv_heads = 16, .head_size = 128, .window = 1024};
  // 10 and 52 layers, five to a block.
  EXPECT_EQ(shape_of({interleaved(62, 6, local, full)}), (CacheShape{{{0, 2}, {1024, 11}}}));
  EXPECT_EQ(shape_of({interleaved(24, 2, local, full)}), (CacheShape{{{0, 1}, {1024, 1}}}));
  EXPECT_EQ(shape_of({interleaved(60, 6, local, {.kv_heads = 2, .head_size = 512})}),
            (CacheShape{{{0, 1}, {1024, 10}}}));
}

TEST(CacheLayout, StagesAgreeOnAStateAndNoTwoTilesOverlap) {
  const KvShape attention{.kv_heads = 2, .head_size = 256};
  const StateShape heads{.tiles = 16, .tile_floats = 128 * 128};
  const StateShape tails{.tiles = 24, .tile_floats = 3 * 250};
  const std::vector<CacheNeeds> stages = {
      {.kv = std::vector(6, attention), .states = {tails, heads, tails, heads, tails, heads}},
      {.states = {tails, heads}}};
  BackendConfig config = kLongContext;
  for (config.stage = 0; config.stage < 2; ++config.stage) {
    const CacheLayout layout = lay_out_cache(stages, config);
    EXPECT_EQ(layout.shape, (CacheShape{.groups = {{}}, .state_blocks = 18}));
    EXPECT_EQ(layout.floats_per_block, 3 * heads.tile_floats);

    std::vector<int64_t> used(layout.shape.state_blocks);
    int32_t tiles = 0;
    for (size_t i = 0; i < layout.extents.size(); ++i) {
      const TileExtent& tile = layout.extents[i];
      if (tile.floats == 0) continue;
      int64_t& end = used[i / layout.tiles_per_block];
      EXPECT_TRUE(tile.offset >= end && tile.offset % kTileAlignment == 0);
      end = tile.offset + tile.floats;
      ++tiles;
    }
    EXPECT_EQ(tiles, config.stage == 0 ? 120 : 40);
  }
}

}  // namespace
}  // namespace relight::backend
