// What the two kernels of attention share. A workgroup takes the items that its y starts, one KV
// head, which is its x, and kQueries of the query heads that read that, starting by its z. So KV is
// read once for all heads of a group, and for several rows.
//
// The shader declares kFormat, kIsAligned and kOwnQuads first, and defines the functions that are
// declared here.

#include "formats.glsl"
#include "pool.glsl"
#include "softmax.glsl"

CONSTANT_ARRAY_OF(ConstItems, AttentionItem, 4);
CONSTANT_ARRAY_OF(ConstWordPairs, uvec2, 8);

shared Address key_addresses[kSegment];
shared Softmax softmaxes[kQueries];
shared vec2 fold_factors[kQueries];

AttentionItem item;
int first_query;  // Among the item's rows times the heads of a group.
int query_count;
ivec2 segment_keys;  // The places in this segment that any of the queries sees.
vec4 sums[kOwnQuads];

// Leaves each query's product with each key of the segment for `staged_score`.
void multiply_keys();
float staged_score(int query, int key);
// It may overwrite that query's score of that key, or anything that only multiply_keys used.
void stage_weight(int query, int key, float weight);
// Folds the segment's values into `sums`.
void add_values();
// Whose `sums[own]` are: a query, and a quad of its columns.
ivec2 owner_of(int own);

bool is_encoder() { return p.pool.values == 0; }
int group_size() { return p.heads / p.kv_heads; }
int row_of(int query) { return item.first_row + (first_query + query) / group_size(); }
int head_of(int query) { return group_x() * group_size() + (first_query + query) % group_size(); }

// The positions that a row sees. Neither end is ever before that of an earlier row of its span.
ivec2 sight_of(int row) {
  const int position = int_at(p.positions, row);
  int end = position + 1;
  if (p.view_ends != 0) end = max(end, int_at(p.view_ends, row));
  if (is_encoder()) {
    end = position + int_at(p.remaining, row);
    if (p.window > 0) end = min(end, position + p.window);
  }
  return ivec2(p.window > 0 ? max(position - p.window + 1, 0) : 0, end);
}

// Zeros past `size`.
vec4 load_quad(int format, Address vector, int quad, int size) {
  if (4 * quad >= size) return vec4(0);
  uvec4 words = uvec4(0);
  if (!kIsAligned) {
    [[dont_unroll]] for (int i = 0; i < min(4, size - 4 * quad); ++i) {
      const int bit = 8 * i * bytes_per_value(format);
      words[bit >> 5] |= load_bits(format, vector, 4 * quad + i) << (bit & 31);
    }
  } else if (format == kFloat32Format) {
    words = ConstUnits(vector).at[quad];
  } else if (format == kFp8Format) {
    words.x = ConstWords(vector).at[quad];
  } else {
    words.xy = ConstWordPairs(vector).at[quad];
  }
  if (format == kFloat32Format) return uintBitsToFloat(words);
  if (format == kFp8Format) return from_fp8(words.x);
  return format == kFloat16Format ? from_float16(words.xy) : from_bfloat16(words.xy);
}

Address query_address(int query) {
  query = min(query, query_count - 1);
  return row_at(p.qkv, row_of(query)) + uint(4 * query_at(head_of(query)));
}

Address value_address(int key) {
  const int vectors = p.is_latent != 0 ? 0 : p.kv_heads * (is_encoder() ? 1 : p.pool.block_size);
  return advance(key_addresses[key], vectors, p.head_size * bytes_per_value(kFormat));
}

Address find_key(int position) {
  const int row = item.first_row;
  if (is_encoder()) {
    return row_at(p.qkv, row + position - int_at(p.positions, row)) +
           uint(4 * (query_at(p.heads) + group_x() * p.head_size));
  }
  const int line = position / p.pool.block_size;
  const int block = int_at(p.pages, int_at(p.page_starts, row) + line);
  return advance(values_of(p.pool, block), (group_x() - line) * p.pool.block_size + position,
                 p.head_size * bytes_per_value(kFormat));
}

float score_of(int query, int key, int distance) {
  precise float score = staged_score(query, key) * p.scale;
  if (p.distance_bias != 0) {
    const int radius = p.bias_radius;
    score += float_at(p.distance_bias, head_of(query) * (2 * radius + 1) + radius +
                                           clamp(distance, -radius, radius));
  }
  if (p.softcap != 0) score = p.softcap * safe_tanh(score / p.softcap);
  return score;
}

// A subgroup takes each query.
void take_softmax(int first_position) {
  for (int query = subgroup_index(); query < query_count; query += kSubgroups) {
    const ivec2 seen = sight_of(row_of(query)) - first_position;
    const int own_place = int_at(p.positions, row_of(query)) - first_position;
    float scores[kSegment / kSubgroup];
    Softmax segment = Softmax(kNoScore, 0);
    for (int i = 0; i < kSegment / kSubgroup; ++i) {
      const int key = i * kSubgroup + lane_index();
      scores[i] =
          key >= seen.x && key < seen.y ? score_of(query, key, key - own_place) : 2 * kNoScore;
      segment.largest = max(segment.largest, scores[i]);
    }
    segment.largest = subgroupMax(segment.largest);
    for (int i = 0; i < kSegment / kSubgroup; ++i) {
      const float weight = exp(scores[i] - segment.largest);
      stage_weight(query, i * kSubgroup + lane_index(), weight);
      segment.total += weight;
    }
    segment.total = subgroupAdd(segment.total);
    if (subgroupElect()) fold_factors[query] = fold(softmaxes[query], segment);
  }
}

void write_sums() {
  [[unroll]] for (int own = 0; own < kOwnQuads; ++own) {
    const int query = owner_of(own).x;
    const int quad = owner_of(own).y;
    if (query >= query_count || 4 * quad >= p.value_size) continue;
    const Softmax softmax = softmaxes[query];
    if (item.slot < 0) {
      write_result(row_of(query), head_of(query), quad, sums[own], softmax);
      continue;
    }
    Quads partial =
        partial_of(item.slot + (row_of(query) - item.first_row) * item.slot_step, head_of(query));
    if (quad == 0) partial.at[0] = vec4(softmax.largest, softmax.total, 0, 0);
    partial.at[1 + quad] = sums[own];
  }
}

void attend() {
  const ivec2 seen = ivec2(sight_of(row_of(0)).x, sight_of(row_of(query_count - 1)).y);
  [[unroll]] for (int own = 0; own < kOwnQuads; ++own)
    sums[own] = vec4(0);
  barrier();
  if (thread_index() < kQueries) softmaxes[thread_index()] = Softmax(kNoScore, 0);
  const int end_segment = min(item.end_segment, ceil_div(seen.y, kSegment));
  for (int segment = max(item.first_segment, seen.x / kSegment); segment < end_segment; ++segment) {
    const int first_position = segment * kSegment;
    segment_keys = clamp(seen - first_position, 0, kSegment);
    barrier();
    // A key that none sees may be anything, even a NaN, so one that is seen stands in for it.
    if (thread_index() < kSegment) {
      key_addresses[thread_index()] =
          find_key(clamp(first_position + thread_index(), seen.x, seen.y - 1));
    }
    barrier();
    multiply_keys();
    barrier();
    take_softmax(first_position);
    barrier();
    add_values();
  }
  barrier();
  write_sums();
}

void main() {
  for (int index = group_y(); index < int_at(p.item_count, 0); index += p.item_step) {
    item = ConstItems(p.items).at[index];
    const int queries = item.rows * group_size();
    for (first_query = int(gl_WorkGroupID.z) * kQueries; first_query < queries;
         first_query += int(gl_NumWorkGroups.z) * kQueries) {
      query_count = min(kQueries, queries - first_query);
      attend();
    }
  }
}
