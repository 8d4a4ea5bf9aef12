// How a recurrent shader reaches its state. A workgroup takes one tile, which is its x, through all
// rows of one span, which is its y. It reads the tile from `source_tile`, and for each of the
// span's saves runs the rows up to it, writes the tile, and seals it.

#include "pool.glsl"
#include "reduce.glsl"

// These two are laid out as gpu::StateSpan and backend::TilePlace are.
struct StateSpan {
  int first_row;
  int count;
  int first_position;
  int saves;
  int list;
};
struct TilePlace {
  int block;
  int index;
  int offset;
  int high_offset;
};
CONSTANT_ARRAY_OF(ConstSpans, StateSpan, 4);
CONSTANT_ARRAY_OF(ConstPlaces, TilePlace, 8);

StateSpan own_span() { return ConstSpans(p.states.spans).at[group_y()]; }
TilePlace own_place() { return ConstPlaces(p.states.places).at[group_x()]; }

Address tile_in(int block) {
  return advance(values_of(p.states.pool, block), own_place().offset, 4);
}

// Null at position 0, where the state is zeros.
Address source_tile(StateSpan span) {
  return span.first_position == 0 ? 0
                                  : tile_in(int_at(p.states.lists, span.list + own_place().block));
}

struct Save {
  int end_row;
  int block;
};

Save save_of(StateSpan span, int nth) {
  const int list = span.list + p.states.state_blocks + nth * (1 + p.states.state_blocks);
  return Save(span.first_row + int_at(p.states.lists, list),
              int_at(p.states.lists, list + 1 + own_place().block));
}

// Returns its part of the checksum.
uint write_state(Address tile, int index, float value) {
  Floats(tile).at[index] = value;
  return hash_value(own_place().index, index, floatBitsToUint(value));
}

void seal(Save save, uint checksum) {
  checksum = group_sum(checksum);
  if (thread_index() == 0) checksums_of(p.states.pool, save.block).at[own_place().index] = checksum;
}
