#version 460
// Kernels::check_blocks and check_states. A workgroup takes one head or one tile of one check, and
// a subgroup takes each vector.
#define ARGUMENTS CheckArguments
#include "common.glsl"
#include "pool.glsl"

struct TileExtent {
  int offset;
  int high_offset;
  int floats;
  int unused;
};
CONSTANT_ARRAY_OF(ConstExtents, TileExtent, 8);

void main() {
  const ivec3 check = ConstTriples(p.checks).at[group_y()];  // A block, its slots and its part.
  const bool is_state = p.extents != 0;
  int size = p.head_size;
  int first_place = group_x() * p.pool.block_size;
  Address first =
      advance(values_of(p.pool, check.x), first_place, size * bytes_per_value(p.format));
  if (is_state) {
    const TileExtent tile =
        ConstExtents(p.extents).at[check.z * int(gl_NumWorkGroups.x) + group_x()];
    size = tile.floats;
    first_place = group_x();
    first = advance(values_of(p.pool, check.x), tile.offset, 4);
  }
  for (int slot = subgroup_index(); size > 0 && slot < (is_state ? 1 : check.y);
       slot += kSubgroups) {
    uint checksum = 0;
    for (int i = lane_index(); i < size; i += kSubgroup) {
      checksum += hash_value(first_place + slot, i, load_bits(p.format, first, slot * size + i));
    }
    if (subgroupAdd(checksum) != checksums_of(p.pool, check.x).at[first_place + slot]) {
      Ints(p.damaged).at[group_y()] = 1;
    }
  }
}
