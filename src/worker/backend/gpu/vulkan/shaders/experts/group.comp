#version 460
// Kernels::group_by_expert, as a counting sort in one workgroup, and group_by_head, with a
// workgroup for each tile of each head. An expert's members come in any order, which changes no
// sum.
#define ARGUMENTS GroupArguments
#include "common.glsl"

ARRAY_OF(Tiles, ivec3, 4);

layout(constant_id = 2) const int kMaxExperts = 1024;

shared int counts[kMaxExperts];
shared int next_members[kMaxExperts];
shared int tiles_used;

void group_by_head() {
  const int first_row = group_y() * p.tile_size;
  const ivec3 tile =
      ivec3(group_x(), group_x() * p.count + first_row, min(p.tile_size, p.count - first_row));
  if (thread_index() == 0) Tiles(p.tiles).at[group_y() * p.matrices + group_x()] = tile;
  for (int i = thread_index(); i < tile.z; i += kThreads) {
    Ints(p.members).at[tile.y + i] = (first_row + i) * p.matrices + group_x();
  }
}

// One subgroup gives each expert its members' places and its tiles.
void lay_out_tiles() {
  ivec2 used = ivec2(0);
  for (int first = 0; first < p.matrices; first += kSubgroup) {
    const int expert = first + lane_index();
    const int count = expert < p.matrices ? counts[expert] : 0;
    const ivec2 needs = ivec2(count, ceil_div(count, p.tile_size));
    const ivec2 start = used + subgroupExclusiveAdd(needs);
    used += subgroupAdd(needs);
    if (expert < p.matrices) next_members[expert] = start.x;
    for (int i = 0; i < needs.y; ++i) {
      Tiles(p.tiles).at[start.y + i] =
          ivec3(expert, start.x + i * p.tile_size, min(p.tile_size, count - i * p.tile_size));
    }
  }
  if (subgroupElect()) tiles_used = used.y;
}

void main() {
  if (p.experts == 0) {
    group_by_head();
    return;
  }
  const int assignments = min(int_at(p.live_count, 0) - p.first_row, p.count) * p.top_k;
  for (int i = thread_index(); i < p.matrices; i += kThreads) counts[i] = 0;
  barrier();
  for (int i = thread_index(); i < assignments; i += kThreads)
    atomicAdd(counts[int_at(p.experts, i)], 1);
  barrier();
  if (subgroup_index() == 0) lay_out_tiles();
  barrier();
  for (int i = tiles_used + thread_index(); i < p.tile_count; i += kThreads)
    Tiles(p.tiles).at[i] = ivec3(0);
  for (int i = thread_index(); i < assignments; i += kThreads) {
    Ints(p.members).at[atomicAdd(next_members[int_at(p.experts, i)], 1)] = i;
  }
}
