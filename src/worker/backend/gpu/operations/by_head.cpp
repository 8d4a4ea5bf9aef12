#include "worker/backend/gpu/operations/by_head.h"

#include "common/base/check.h"
#include "common/base/numeric.h"

namespace relight::backend::gpu {
namespace {

// A row for each head of each row.
Rows split_into_heads(Rows rows, int32_t heads) {
  const int32_t size = rows.width / heads;
  RELIGHT_CHECK(size % kRun == 0);
  return {rows.data, rows.type, size, size};
}

}  // namespace

Result<void> HeadMultiplier::reserve(const Weights& weights) {
  const int64_t rows = context_.config.max_rows;
  for (const PackedWeight& weight : weights.all()) {
    if (weight.use != WeightUse::kByHead) continue;
    if (weight.matrix.rows % kRun != 0 || weight.matrix.columns % kRun != 0) {
      return configuration_error(
          "The model's latent heads have parts of {} and {} values, and a GPU serves only "
          "multiples "
          "of {}.",
          weight.matrix.rows, weight.matrix.columns, kRun);
    }
    TRY(tiles_.reserve(context_.memory,
                       ceil_div(rows, kNarrowTile) * weight.experts * sizeof(Tile)));
    TRY(context_.products.reserve_grouped(weight, rows * weight.experts));
    TRY(members_.reserve(context_.memory, rows * weight.experts * sizeof(int32_t)));
  }
  return {};
}

void HeadMultiplier::apply(Rows out, Rows in, const PackedWeight& weight, int32_t count) {
  const int32_t heads = weight.experts;
  const Matrix& shape = weight.matrix;
  const int32_t tile_size = count > kNarrowTile ? kWideTile : kNarrowTile;
  const ExpertTiles tiles{.tiles = tiles_.data<Tile>(),
                          .members = members_.data<int32_t>(),
                          .tile_count = ceil_div(count, tile_size) * heads,
                          .tile_size = tile_size};
  context_.kernels.group_by_head(tiles, heads, count);
  out = split_into_heads(out, heads);
  in = split_into_heads(in, heads);
  context_.products.multiply({.out = columns_of(out, 0, shape.rows),
                              .in = columns_of(in, 0, shape.columns),
                              .matrix = shape,
                              .grouping = {.matrices = weight.expert_table.data<Matrix>(),
                                           .tiles = tiles.tiles,
                                           .members = tiles.members,
                                           .tile_count = tiles.tile_count,
                                           .tile_size = tile_size},
                              .count = count * heads});
  if (out.width > shape.rows)
    context_.kernels.copy_tails(out, in, out.width - shape.rows, count * heads);
}

}  // namespace relight::backend::gpu
