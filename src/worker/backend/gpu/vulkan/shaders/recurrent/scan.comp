#version 460
// Kernels::scan_rows. A few neighbouring lanes hold one column of the tile in their registers, so a
// position needs a few shuffles and no barrier. A tile lies as its threads hold it, key by key.
#define ARGUMENTS ScanArguments
#include "common.glsl"
#include "states.glsl"

layout(constant_id = 2) const int kColumnLanes = 8;
layout(constant_id = 3) const int kLaneKeys = 16;
const int kTileColumns = kThreads / kColumnLanes;

float state[kLaneKeys];

int key_at(int i) { return i * kColumnLanes + thread_index() % kColumnLanes; }
int place_in_tile(int i) { return key_at(i) * kTileColumns + thread_index() / kColumnLanes; }

vec2 column_sums(vec2 values) {
  precise vec2 sums = values;
  [[unroll]] for (int distance = kColumnLanes / 2; distance > 0; distance /= 2) {
    sums += subgroupShuffleXor(sums, distance);
  }
  return sums;
}

// A card's logarithm is coarse near 1.
float softplus(float x) {
  precise float e = exp(-abs(x));
  precise float near = e * (1 - e * (0.5 - e * (1.0 / 3 - e * (0.25 - e * (0.2 - e / 6)))));
  precise float value = max(x, 0) + (e < 0.1 ? near : log(1 + e));
  return value;
}

// Takes this column through one position, and returns its output.
float scan_position(int row, int head, float value) {
  const int first_query = head / (p.heads / p.key_heads) * p.key_size;
  const Address values = row_at(p.qkv, row);
  const int control = p.first_control + head;
  precise float step = clamp(softplus(load(p.controls, row, control) + float_at(p.step_bias, head)),
                             p.least_step, p.most_step);
  precise float decay = exp(-float_at(p.rates, head) * step);
  const bool is_delta = p.skips == 0;

  float keys[kLaneKeys];
  float queries[kLaneKeys];
  precise vec2 with_key = vec2(0);  // The key's own square, and the state's product with it.
  [[unroll]] for (int i = 0; i < kLaneKeys; ++i) {
    const int at = first_query + min(key_at(i), p.key_size - 1);
    queries[i] = key_at(i) < p.key_size ? float_at(values, at) : 0;
    keys[i] = key_at(i) < p.key_size ? float_at(values, p.key_heads * p.key_size + at) : 0;
    with_key = fma(vec2(keys[i], state[i]), vec2(keys[i]), with_key);
  }
  precise float written = step * value;
  if (is_delta) {
    with_key = column_sums(with_key);
    precise float to_unit = inversesqrt(with_key.x + p.length_epsilon);
    written = logistic(load(p.controls, row, control + p.heads)) *
              (value - decay * to_unit * with_key.y) * to_unit;
  }
  precise vec2 with_query = vec2(0);
  [[unroll]] for (int i = 0; i < kLaneKeys; ++i) {
    precise float updated = fma(keys[i], written, state[i] * decay);
    state[i] = updated;
    with_query = fma(vec2(queries[i], state[i]), vec2(queries[i]), with_query);
  }
  with_query = column_sums(with_query);
  precise float result =
      is_delta ? with_query.y * inversesqrt((with_query.x + p.length_epsilon) * p.key_size)
               : fma(float_at(p.skips, head), value, with_query.y);
  return result;
}

void main() {
  const StateSpan span = own_span();
  if (span.count == 0) return;
  const int tiles_per_head = ceil_div(p.value_size, kTileColumns);
  const int head = group_x() / tiles_per_head;
  const int column = group_x() % tiles_per_head * kTileColumns + thread_index() / kColumnLanes;
  const bool exists = column < p.value_size;
  const Address source = source_tile(span);
  [[unroll]] for (int i = 0; i < kLaneKeys; ++i) {
    state[i] = key_at(i) < p.key_size ? float_or(source, place_in_tile(i), 0) : 0;
  }

  int row = span.first_row;
  for (int nth = 0; nth < span.saves; ++nth) {
    const Save save = save_of(span, nth);
    for (; row < save.end_row; ++row) {
      const int place = head * p.value_size + column;
      const float result = scan_position(
          row, head, exists ? load(p.qkv, row, 2 * p.key_heads * p.key_size + place) : 0);
      if (exists && thread_index() % kColumnLanes == 0) store(p.result, row, place, result);
    }
    const Address tile = tile_in(save.block);
    uint checksum = 0;
    [[unroll]] for (int i = 0; i < kLaneKeys; ++i) {
      if (key_at(i) < p.key_size) checksum += write_state(tile, place_in_tile(i), state[i]);
    }
    seal(save, checksum);
  }
}
