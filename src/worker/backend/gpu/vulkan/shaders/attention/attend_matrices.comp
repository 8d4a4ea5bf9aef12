#version 460
// Attention on cooperative matrices. Queries, keys and values pass through shared memory as
// float16, in slabs of 32 columns.
#include "matrix_extensions.glsl"
#define ARGUMENTS AttendArguments
#include "common.glsl"
#include "matrices.glsl"

layout(constant_id = 5) const int kFormat = kFloat16Format;
layout(constant_id = 6) const bool kIsAligned = true;  // Heads are whole quads.
layout(constant_id = 7) const int kOwnQuads = 4;       // One in each slab of the values.

#include "attention.glsl"

const int kSlab = 32;
const int kSlabUnits = kSlab / 8;
const int kSlabStride = kSlabUnits + 1;  // Strides are odd, so that rows start in different banks.
const int kScoreStride = kSegment / 4 + 1;
const int kWeightStride = kSegment / 8 + 1;
const int kPartStride = kSlab / 4 + 1;
const int kSlabLoads = kSegment * kSlabUnits / kThreads;
const int kScoreMatrices = kQueries / kM * (kSegment / kN);
const int kOwnScores = (kScoreMatrices + kSubgroups - 1) / kSubgroups;
const int kPartMatrices = kQueries / kM * (kSlab / kN);

// The scores; and later a slab of values, and from kFirstPart their weighted sums.
shared uvec4 large[kQueries * kScoreStride];
const int kFirstPart = kSegment * kSlabStride;
// A slab of keys and then one of queries; and later the softmax's weights.
shared uvec4 small[(kSegment + kQueries) * kSlabStride];

uvec4 fetched[kSlabLoads];

uvec4 load_halves(int format, Address vector, int unit, int size) {
  return to_halves(load_quad(format, vector, 2 * unit, size),
                   load_quad(format, vector, 2 * unit + 1, size));
}

int fetched_key(int load) { return (load * kThreads + thread_index()) / kSlabUnits; }
int slab_place(int load) { return fetched_key(load) * kSlabStride + thread_index() % kSlabUnits; }

void fetch(bool takes_values, int slab) {
  [[unroll]] for (int i = 0; i < kSlabLoads; ++i) {
    const int key = fetched_key(i);
    fetched[i] = load_halves(kFormat, takes_values ? value_address(key) : key_addresses[key],
                             slab * kSlabUnits + thread_index() % kSlabUnits,
                             takes_values ? p.value_size : p.head_size);
  }
}

// The first query and the first key of one of this subgroup's matrices of scores.
ivec2 corner_of(int own) {
  const int matrix = own * kSubgroups + subgroup_index();
  return ivec2(matrix / (kSegment / kN) * kM, matrix % (kSegment / kN) * kN);
}

bool is_needed(ivec2 corner) {
  return corner.x < query_count && corner.y < segment_keys.y && corner.y + kN > segment_keys.x;
}

void multiply_keys() {
  Sums scores[kOwnScores];
  [[unroll]] for (int own = 0; own < kOwnScores; ++own)
    scores[own] = Sums(0);
  const Address query = query_address(thread_index() / kSlabUnits);
  fetch(false, 0);
  for (int slab = 0; slab * kSlab < p.head_size; ++slab) {
    barrier();
    [[unroll]] for (int i = 0; i < kSlabLoads; ++i)
      small[slab_place(i)] = fetched[i];
    if (thread_index() < kQueries * kSlabUnits) {
      small[kSegment * kSlabStride + slab_place(0)] = load_halves(
          kFloat32Format, query, slab * kSlabUnits + thread_index() % kSlabUnits, p.head_size);
    }
    barrier();
    // After the last slab of keys comes the first of values.
    const bool is_last = (slab + 1) * kSlab >= p.head_size;
    fetch(is_last, is_last ? 0 : slab + 1);
    [[unroll]] for (int own = 0; own < kOwnScores; ++own) {
      const ivec2 corner = corner_of(own);
      if (!is_needed(corner)) continue;
      for (int unit = 0; unit < kSlabUnits; unit += kK / 8) {
        Left queries;
        Right keys;
        coopMatLoad(queries, small, (kSegment + corner.x) * kSlabStride + unit, kSlabStride,
                    kByRows);
        coopMatLoad(keys, small, corner.y * kSlabStride + unit, kSlabStride, kByColumns);
        scores[own] = coopMatMulAdd(queries, keys, scores[own]);
      }
    }
  }
  [[unroll]] for (int own = 0; own < kOwnScores; ++own) {
    const ivec2 corner = corner_of(own);
    if (is_needed(corner))
      coopMatStore(scores[own], large, corner.x * kScoreStride + corner.y / 4, kScoreStride,
                   kByRows);
  }
}

float staged_score(int query, int key) {
  return uintBitsToFloat(large[query * kScoreStride + key / 4][key % 4]);
}

// Neighbouring lanes have neighbouring keys, and eight make a unit.
void stage_weight(int query, int key, float weight) {
  const uint two = packFloat2x16(f16vec2(weight, subgroupShuffleXor(weight, 1)));
  const uvec2 four = uvec2(two, subgroupShuffleXor(two, 2));
  const uvec4 eight = uvec4(four, subgroupShuffleXor(four, 4));
  if (key % 8 == 0) small[query * kWeightStride + key / 8] = eight;
}

ivec2 owner_of(int own) {
  return ivec2(thread_index() / (kSlab / 4), own * (kSlab / 4) + thread_index() % (kSlab / 4));
}

void multiply_values() {
  for (int matrix = subgroup_index(); matrix < kPartMatrices; matrix += kSubgroups) {
    const int query = matrix / (kSlab / kN) * kM;
    const int column = matrix % (kSlab / kN) * kN;
    if (query >= query_count) break;
    Sums part = Sums(0);
    for (int key = segment_keys.x / kK * kK; key < segment_keys.y; key += kK) {
      Left weights;
      Right values;
      coopMatLoad(weights, small, query * kWeightStride + key / 8, kWeightStride, kByRows);
      coopMatLoad(values, large, key * kSlabStride + column / 8, kSlabStride, kByRows);
      part = coopMatMulAdd(weights, values, part);
    }
    coopMatStore(part, large, kFirstPart + query * kPartStride + column / 4, kPartStride, kByRows);
  }
}

void add_values() {
  const int query = owner_of(0).x;
  [[dont_unroll]] for (int slab = 0; slab < kOwnQuads; ++slab) {
    [[unroll]] for (int i = 0; i < kSlabLoads; ++i)
      large[slab_place(i)] = fetched[i];
    barrier();
    if (slab + 1 < kOwnQuads) fetch(true, slab + 1);
    multiply_values();
    barrier();
    const vec4 part = uintBitsToFloat(large[kFirstPart + query * kPartStride + owner_of(0).y]);
    // A constant index keeps the sums in registers.
    [[unroll]] for (int own = 0; own < kOwnQuads; ++own) {
      if (own == slab) sums[own] = fold(sums[own], part, fold_factors[query]);
    }
  }
}
