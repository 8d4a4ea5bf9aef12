// How attention's segments are put together. Each segment of keys, counted from position 0, has a
// softmax of its own, and they are folded in order. It changes no bit whether one workgroup does
// that, or several leave partial results for merge.comp, or a segment is empty.

const float kNoScore = -1e30;

struct Softmax {
  float largest;
  float total;  // Of e^(score - largest).
};

// Returns the factors of the sums so far, and of the segment's.
vec2 fold(inout Softmax so_far, Softmax segment) {
  const float largest = max(so_far.largest, segment.largest);
  precise vec2 gaps = vec2(so_far.largest, segment.largest) - largest;
  precise vec2 factors = mix(exp(gaps), vec2(1), equal(gaps, vec2(0)));
  precise float total = fma(segment.total, factors.y, so_far.total * factors.x);
  so_far = Softmax(largest, total);
  return factors;
}

vec4 fold(vec4 so_far, vec4 segment, vec2 factors) {
  precise vec4 sums = fma(segment, factors.yyyy, so_far * factors.x);
  return sums;
}

ARRAY_OF(Quads, vec4, 16);

// A partial result is its Softmax, in one quad, and then its sums.
Quads partial_of(int slot, int head) {
  return Quads(advance(p.partials, slot * p.heads + head, 16 * (1 + ceil_div(p.value_size, 4))));
}

int query_at(int head) { return head * p.head_size << p.is_gated; }

void write_result(int row, int head, int quad, vec4 sums, Softmax softmax) {
  precise float total = softmax.total;
  if (p.sinks != 0) total += exp(float_at(p.sinks, head) - softmax.largest);
  precise vec4 values = sums * (p.value_scale / total);
  [[dont_unroll]] for (int column = 4 * quad; column < min(4 * quad + 4, p.value_size); ++column) {
    precise float value = values[column & 3];
    if (p.is_gated != 0) value *= logistic(load(p.qkv, row, query_at(head) + p.head_size + column));
    store(p.result, row, head * p.value_size + column, value);
  }
}
