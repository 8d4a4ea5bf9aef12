#version 460
// Kernels::rotate_and_store, with a workgroup for each head of each row.
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#define ARGUMENTS StoreArguments
#include "common.glsl"
#include "formats.glsl"
#include "pool.glsl"
#include "reduce.glsl"

ARRAY_OF(Shorts, uint16_t, 2);
ARRAY_OF(Bytes, uint8_t, 1);

layout(constant_id = 2) const int kMaxHeadSize = 576;

shared float head[kMaxHeadSize];

void apply_norm(NormView norm) {
  const int size = abs(norm.size);
  float mean = 0;
  if (norm.size < 0) {
    for (int i = thread_index(); i < size; i += kThreads) mean += head[i];
    mean = group_sum(mean) / size;
  }
  float squares = 0;
  for (int i = thread_index(); i < size; i += kThreads)
    squares += (head[i] - mean) * (head[i] - mean);
  const float factor = inversesqrt(group_sum(squares) / size + norm.epsilon);
  for (int i = thread_index(); i < size; i += kThreads) {
    head[i] = (head[i] - mean) * factor * float_at(norm.scale, i) + float_or(norm.bias, i, 0);
  }
}

float rotated(int i, int position) {
  const int pairs = p.rope_dimensions / 2;
  const int place = i - p.rope_first;
  const bool is_interleaved = p.rope_gap < 0;
  const int to_partner = is_interleaved ? 1 : pairs + p.rope_gap;
  const bool is_second = is_interleaved ? (place & 1) != 0 : place >= to_partner;
  const int pair = is_interleaved ? place >> 1 : is_second ? place - to_partner : place;
  if (place < 0 || pair >= pairs) return head[i];
  if (p.rope_axes != 0)
    position = int_at(p.coordinates, 3 * group_y() + int(float_at(p.rope_axes, pair)));
  const Address angles = advance(p.rope_table, position, 4 * p.rope_dimensions);
  const float partner = is_second ? head[i - to_partner] : -head[i + to_partner];
  return head[i] * float_at(angles, pair) + partner * float_at(angles, pairs + pair);
}

void main() {
  const int row = group_y();
  if (row >= int_at(p.live_count, 0)) return;
  const int kv_head = group_x() - p.heads;
  const int kind = kv_head < 0 ? 0 : kv_head < p.kv_heads ? 1 : 2;
  const int first =
      kind == 0 ? group_x() * p.query_step : p.heads * p.query_step + kv_head * p.head_size;
  for (int i = thread_index(); i < p.head_size; i += kThreads)
    head[i] = load(p.qkv, row, first + i);
  const NormView norm = kind == 0 ? p.norms[0] : kind == 1 ? p.norms[1] : p.norms[2];
  if (norm.scale != 0) apply_norm(norm);
  barrier();

  const int position = int_at(p.positions, row);
  const bool is_cached = kind != 0 && p.pool.values != 0;
  const int block =
      is_cached ? int_at(p.pages, int_at(p.page_starts, row) + position / p.pool.block_size) : 0;
  const int place = is_cached ? kv_head * p.pool.block_size + position % p.pool.block_size : 0;
  const Address vector =
      is_cached ? advance(values_of(p.pool, block), place, p.head_size * bytes_per_value(p.format))
                : 0;
  uint checksum = 0;
  for (int i = thread_index(); i < p.head_size; i += kThreads) {
    float value = kind == 2 ? head[i] : rotated(i, position);
    if (!is_cached) {
      store(p.qkv, row, first + i,
            kind == 0 ? value * float_or(p.query_scales, position, 1) : value);
      continue;
    }
    if (p.format == kFp8Format) value /= kind == 1 ? p.key_scale : p.value_scale;
    const uint bits = encode(p.format, value);
    checksum += hash_value(place, i, bits);
    if (p.format == kFloat32Format) {
      Words(vector).at[i] = bits;
    } else if (p.format == kFp8Format) {
      Bytes(vector).at[i] = uint8_t(bits);
    } else {
      Shorts(vector).at[i] = uint16_t(bits);
    }
  }
  if (!is_cached) return;
  checksum = group_sum(checksum);
  if (thread_index() == 0) checksums_of(p.pool, block).at[place] = checksum;
}
