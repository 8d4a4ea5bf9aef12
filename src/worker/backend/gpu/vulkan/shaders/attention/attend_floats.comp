#version 460
// Attention in float32. For the scores a thread takes a key, and for the sums a quad of columns.
#define ARGUMENTS AttendArguments
#include "common.glsl"

layout(constant_id = 2) const int kFormat = kFloat16Format;
layout(constant_id = 3) const bool kIsAligned = true;  // Heads are whole quads.
layout(constant_id = 4) const int kOwnQuads = 4;       // A power of two.
layout(constant_id = 5) const int kAhead = 4;          // Loads that are issued together.

#include "attention.glsl"

const int kKeySharers = kThreads / kSegment;
const int kSlabQuads = 16;
const int kValueQuads = kOwnQuads * kThreads / kQueries;
const int kValueSharers = kThreads / kValueQuads;

shared vec4 queries[kQueries * kSlabQuads];
shared float scores[kQueries * kSegment];

void multiply_keys() {
  const int key = thread_index() % kSegment;
  const int first = thread_index() / kSegment;
  const bool is_seen = key >= segment_keys.x && key < segment_keys.y;
  const int quads = ceil_div(p.head_size, 4);
  precise float products[kQueries / kKeySharers];
  [[unroll]] for (int j = 0; j < kQueries / kKeySharers; ++j)
    products[j] = 0;

  for (int slab = 0; slab < quads; slab += kSlabQuads) {
    barrier();
    for (int i = thread_index(); i < query_count * kSlabQuads; i += kThreads) {
      queries[i] = load_quad(kFloat32Format, query_address(i / kSlabQuads), slab + i % kSlabQuads,
                             p.head_size);
    }
    barrier();
    for (int quad = 0; is_seen && quad < min(kSlabQuads, quads - slab); quad += kAhead) {
      vec4 keys[kAhead];
      [[unroll]] for (int a = 0; a < kAhead; ++a) {
        keys[a] = load_quad(kFormat, key_addresses[key], slab + quad + a, p.head_size);
      }
      [[unroll]] for (int j = 0; j < kQueries / kKeySharers; ++j) {
        if (first + j * kKeySharers >= query_count) break;
        [[unroll]] for (int a = 0; a < kAhead; ++a) {
          const vec4 q = queries[(first + j * kKeySharers) * kSlabQuads + quad + a];
          const vec4 k = keys[a];
          products[j] = fma(q.w, k.w, fma(q.z, k.z, fma(q.y, k.y, fma(q.x, k.x, products[j]))));
        }
      }
    }
  }
  [[unroll]] for (int j = 0; j < kQueries / kKeySharers; ++j) {
    scores[(first + j * kKeySharers) * kSegment + key] = products[j];
  }
}

float staged_score(int query, int key) { return scores[query * kSegment + key]; }
void stage_weight(int query, int key, float weight) { scores[query * kSegment + key] = weight; }

ivec2 owner_of(int own) {
  return ivec2(thread_index() / kValueQuads + own * kValueSharers, thread_index() % kValueQuads);
}

void add_values() {
  if (owner_of(0).x >= query_count) return;
  precise vec4 parts[kOwnQuads];
  [[unroll]] for (int own = 0; own < kOwnQuads; ++own)
    parts[own] = vec4(0);
  for (int key = segment_keys.x / kAhead * kAhead; key < segment_keys.y; key += kAhead) {
    vec4 values[kAhead];
    [[unroll]] for (int a = 0; a < kAhead; ++a) {
      values[a] = load_quad(kFormat, value_address(key + a), owner_of(0).y, p.value_size);
    }
    [[unroll]] for (int own = 0; own < kOwnQuads; ++own) {
      [[unroll]] for (int a = 0; a < kAhead; ++a) {
        parts[own] = fma(vec4(scores[owner_of(own).x * kSegment + key + a]), values[a], parts[own]);
      }
    }
  }
  [[unroll]] for (int own = 0; own < kOwnQuads; ++own) {
    sums[own] = fold(sums[own], parts[own], fold_factors[owner_of(own).x]);
  }
}
