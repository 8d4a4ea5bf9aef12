#version 460
// Folds the partial results of one head of one row, with a thread for each quad.
#define ARGUMENTS AttendArguments
#include "common.glsl"
#include "softmax.glsl"

void main() {
  const ivec2 slots = ConstPairs(p.row_slots).at[group_y()];
  if (slots.y == 0) return;
  for (int quad = thread_index(); 4 * quad < p.value_size; quad += kThreads) {
    Softmax softmax = Softmax(kNoScore, 0);
    vec4 sums = vec4(0);
    for (int slot = slots.x; slot < slots.x + slots.y; ++slot) {
      ConstQuads partial = ConstQuads(uint64_t(partial_of(slot, group_x())));
      const vec2 factors = fold(softmax, Softmax(partial.at[0].x, partial.at[0].y));
      sums = fold(sums, partial.at[1 + quad], factors);
    }
    write_result(group_y(), group_x(), quad, sums, softmax);
  }
}
