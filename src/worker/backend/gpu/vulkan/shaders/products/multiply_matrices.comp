#version 460
// A product on cooperative matrices, of the inputs that round_to_halves made.
//
// For each slab of columns, every thread brings one chunk of one row of weights to shared memory,
// as float16, while the next is on its way. A sum goes through the columns in order, so its bits do
// not depend on the tile. With few inputs the tile is narrow and the slab deep, and most subgroups
// only fetch.
#include "matrix_extensions.glsl"
#define ARGUMENTS ProductArguments
#include "common.glsl"
#include "matrices.glsl"

layout(constant_id = 5) const int kFormat = kFloat16Format;
layout(constant_id = 6) const int kInputs = 16;
layout(constant_id = 7) const int kTileRows = 32;
// A subgroup's part of the tile, in matrices.
layout(constant_id = 8) const int kDown = 1;
layout(constant_id = 9) const int kAcross = 1;

#include "product.glsl"
#include "product_rows.glsl"

const int kUnits = UNITS_PER_CHUNK(kFormat);
const int kSlabChunks = kThreads / kTileRows;
const int kSlabUnits = kSlabChunks * kChunk / 8;
const int kStride = kSlabUnits + 1;  // So that rows start in different banks.
const int kInputLoads = kInputs * kSlabUnits / kThreads;
const int kSubgroupsAcross = kTileRows / (kAcross * kN);
const int kBusySubgroups = kSubgroupsAcross * (kInputs / (kDown * kM));
const int kInputsShared = kInputs < 32 ? kInputs : 32;

// The slab's weights and then its inputs. At the end, the sums of kInputsShared inputs.
shared uvec4 stage[(kTileRows + kInputs) * kStride];

Address inputs[kInputLoads];
uvec4 next_inputs[kInputLoads];
uvec4 units[kUnits];
Scaling scaling;

// Past the last chunk it fetches that again, which is then not multiplied.
void fetch(Work work, int row, int first_chunk, int chunks) {
  const int chunk = min(first_chunk + thread_index() / kTileRows, chunks - 1);
  const Address start = start_of_row(work.matrix, row);
  [[unroll]] for (int u = 0; u < kUnits; ++u)
    units[u] = load_unit(start, chunk * kUnits + u);
  scaling = load_scaling(kFormat, work.matrix, row, chunk);
  const int unit = min(4 * first_chunk + thread_index() % kSlabUnits, 4 * chunks - 1);
  [[unroll]] for (int i = 0; i < kInputLoads; ++i) {
    next_inputs[i] = ConstUnits(inputs[i]).at[kHalfRowHeaderWords / 4 + unit];
  }
}

int staged_member(int load) { return (load * kThreads + thread_index()) / kSlabUnits; }

void stage_fetched() {
  const int first = thread_index() % kTileRows * kStride + thread_index() / kTileRows * 4;
  [[unroll]] for (int i = 0; i < 4; ++i) {
    const uvec4 unit = units[i * kUnits / 4];
    stage[first + i] = kFormat == kFloat16Format
                           ? unit
                           : to_halves(decode_quad(kFormat, unit, 2 * i, scaling),
                                       decode_quad(kFormat, unit, 2 * i + 1, scaling));
  }
  [[unroll]] for (int i = 0; i < kInputLoads; ++i) {
    stage[(kTileRows + staged_member(i)) * kStride + thread_index() % kSlabUnits] = next_inputs[i];
  }
}

float staged_sum(int member, int place) {
  return uintBitsToFloat(stage[(member * kTileRows + place) / 4][place % 4]);
}

void main() {
  const Work work = find_work(kInputs);
  if (is_idle(work)) return;
  const int row = matrix_row(work, thread_index() % kTileRows);
  const int chunks = ceil_div(work.matrix.columns, kChunk);
  const int first_place = subgroup_index() % kSubgroupsAcross * kAcross * kN;
  const int first_member = subgroup_index() / kSubgroupsAcross * kDown * kM;

  for (int first = 0; first < work.count; first += kInputs) {
    const bool is_busy = subgroup_index() < kBusySubgroups && first + first_member < work.count;
    [[unroll]] for (int i = 0; i < kInputLoads; ++i)
      inputs[i] = input_of(work, first + staged_member(i));
    Sums sums[kDown * kAcross];
    [[unroll]] for (int i = 0; i < kDown * kAcross; ++i)
      sums[i] = Sums(0);

    fetch(work, row, 0, chunks);
    for (int chunk = 0; chunk < chunks; chunk += kSlabChunks) {
      barrier();
      stage_fetched();
      barrier();
      if (chunk + kSlabChunks < chunks) fetch(work, row, chunk + kSlabChunks, chunks);
      const int end = is_busy ? 4 * min(kSlabChunks, chunks - chunk) : 0;
      for (int unit = 0; unit < end; unit += kK / 8) {
        Right weights[kAcross];
        [[unroll]] for (int n = 0; n < kAcross; ++n) {
          coopMatLoad(weights[n], stage, (first_place + n * kN) * kStride + unit, kStride,
                      kByColumns);
        }
        [[unroll]] for (int m = 0; m < kDown; ++m) {
          Left x;
          coopMatLoad(x, stage, (kTileRows + first_member + m * kM) * kStride + unit, kStride,
                      kByRows);
          [[unroll]] for (int n = 0; n < kAcross; ++n) {
            sums[m * kAcross + n] = coopMatMulAdd(x, weights[n], sums[m * kAcross + n]);
          }
        }
      }
    }

    for (int done = 0; done < min(kInputs, work.count - first); done += kInputsShared) {
      barrier();
      [[unroll]] for (int i = 0; i < kDown * kAcross; ++i) {
        const int member = first_member + i / kAcross * kM - done;
        if (!is_busy || member < 0 || member >= kInputsShared) continue;
        coopMatStore(sums[i], stage, (member * kTileRows + first_place + i % kAcross * kN) / 4,
                     kTileRows / 4, kByRows);
      }
      barrier();
      for (int i = thread_index(); i < kInputsShared * kTileRows; i += kThreads) {
        const int member = i / kTileRows;
        const int place = i % kTileRows;
        if (place >= tile_outputs() || first + done + member >= work.count) continue;
        precise vec2 pair =
            vec2(staged_sum(member, place), staged_sum(member, place + halves() * tile_outputs())) *
            float_at(input_of(work, first + done + member), 0);
        finish(work, first + done + member, place, pair);
      }
    }
  }
}
