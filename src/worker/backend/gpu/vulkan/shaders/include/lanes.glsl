// A product without cooperative matrices. Each lane owns rows of the matrix, so a subgroup reads
// whole panels and shares each input. Chunk c of the columns falls to split c % kSplits, and the
// splits' sums are added in order: the same for one input as for many.

layout(constant_id = 2) const int kFormat = kFloat16Format;
layout(constant_id = 3) const int kInputs = 1;  // That a thread takes at once.
layout(constant_id = 4) const int kLaneRows = 1;

#include "product.glsl"

const int kTileRows = kLaneRows * kPanelRows;
const int kSplits = kThreads / kPanelRows;
const int kUnits = UNITS_PER_CHUNK(kFormat);
const int kInputsShared = kInputs * kLaneRows > 16 ? 16 / kLaneRows : kInputs;

#include "product_rows.glsl"

shared float split_sums[kInputsShared * kSplits * kTileRows];

Address inputs[kInputs];
uvec4 units[kLaneRows * kUnits];
Scaling scalings[kLaneRows];
float sums[kInputs * kLaneRows];

// The shader defines it: it adds the products of `units` and that chunk of `inputs` to `sums`.
void add_chunk(int chunk, int columns);

float add_splits(int member, int place) {
  precise float sum = 0;
  [[unroll]] for (int split = 0; split < kSplits; ++split) {
    sum += split_sums[(member * kSplits + split) * kTileRows + place];
  }
  return sum;
}

void main() {
  const Work work = find_work(kInputs);
  if (is_idle(work)) return;
  const int lane = thread_index() % kPanelRows;
  const int split = kSubgroup <= kPanelRows
                        ? subgroup_index() / (kPanelRows / min(kSubgroup, kPanelRows))
                        : thread_index() / kPanelRows;
  int rows[kLaneRows];
  Address starts[kLaneRows];
  [[unroll]] for (int r = 0; r < kLaneRows; ++r) {
    rows[r] = matrix_row(work, r * kPanelRows + lane);
    starts[r] = start_of_row(work.matrix, rows[r]);
  }

  for (int first = 0; first < work.count; first += kInputs) {
    [[unroll]] for (int i = 0; i < kInputs; ++i)
      inputs[i] = input_of(work, first + i);
    [[unroll]] for (int i = 0; i < kInputs * kLaneRows; ++i)
      sums[i] = 0;
    for (int chunk = split; chunk * kChunk < work.matrix.columns; chunk += kSplits) {
      [[unroll]] for (int r = 0; r < kLaneRows; ++r) {
        [[unroll]] for (int u = 0; u < kUnits; ++u) {
          units[r * kUnits + u] = load_unit(starts[r], chunk * kUnits + u);
        }
        scalings[r] = load_scaling(kFormat, work.matrix, rows[r], chunk);
      }
      add_chunk(chunk, work.matrix.columns);
    }

    [[unroll]] for (int done = 0; done < kInputs; done += kInputsShared) {
      barrier();
      [[unroll]] for (int i = 0; i < kInputsShared * kLaneRows; ++i) {
        split_sums[(i / kLaneRows * kSplits + split) * kTileRows + i % kLaneRows * kPanelRows +
                   lane] = sums[done * kLaneRows + i];
      }
      barrier();
      for (int i = thread_index(); i < kInputsShared * kTileRows; i += kThreads) {
        const int member = i / kTileRows;
        const int place = i % kTileRows;
        if (place >= tile_outputs()) continue;
        const float up = halves() != 0 ? add_splits(member, place + tile_outputs()) : 0;
        finish(work, first + done + member, place, vec2(add_splits(member, place), up));
      }
    }
  }
}
