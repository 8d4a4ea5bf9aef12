// Which matrix and which inputs a workgroup of a product takes. Its y is a band of tiles of inputs,
// and neighbours in x take those with the same weights, which they then find in the cache.

#include "weights.glsl"

struct Work {
  MatrixView matrix;
  int first;
  int count;
};

int column_tile() { return group_x() / p.grouping.band; }

Work find_work(int plain_tile) {
  const int index = group_y() * p.grouping.band + group_x() % p.grouping.band;
  if (index >= p.grouping.tile_count) return Work(p.matrix, 0, 0);
  if (p.grouping.tiles == 0) {
    const int first = index * plain_tile;
    return Work(p.matrix, first, min(plain_tile, p.grouping.count - first));
  }
  const ivec3 tile = ConstTriples(p.grouping.tiles).at[index];
  return Work(ConstMatrices(p.grouping.matrices).at[tile.x], tile.y, tile.z);
}

int output_row(Work work, int member) {
  return p.grouping.tiles == 0 ? work.first + member
                               : int_at(p.grouping.members, work.first + member);
}

// Members past the tile's end repeat its last.
Address input_of(Work work, int member) {
  return row_at(p.source,
                output_row(work, min(member, work.count - 1)) / p.grouping.members_per_input);
}
