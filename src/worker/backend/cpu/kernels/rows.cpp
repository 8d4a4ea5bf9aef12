#include "worker/backend/cpu/kernels/simd/simd.h"
#include "worker/backend/cpu/kernels/table.h"

namespace relight::backend::cpu::RELIGHT_ISA {
namespace {

// Calls visit(first, count) for each vector of a row. Only the last can be short, and the others'
// count is a constant, so their loads and stores are plain ones.
RELIGHT_INLINE void for_each_vector(int64_t size, auto visit) {
  int64_t first = 0;
  for (; first + kLanes <= size; first += kLanes) visit(first, kLanes);
  if (first < size) visit(first, size - first);
}

[[gnu::flatten]] void add_scaled(float* sum, const float* values, float factor, int64_t size) {
  for_each_vector(size, [=](int64_t i, int64_t count) {
    const Vec added = fma(load_first(values + i, count), splat(factor), load_first(sum + i, count));
    store_first(sum + i, added, count);
  });
}

[[gnu::flatten]] void multiply_rows(float* product, const float* factors, float scale,
                                    int64_t size) {
  for_each_vector(size, [=](int64_t i, int64_t count) {
    store_first(product + i,
                load_first(product + i, count) * scale * load_first(factors + i, count), count);
  });
}

[[gnu::flatten]] void gate(float* product, const float* gates, int64_t size) {
  for_each_vector(size, [=](int64_t i, int64_t count) {
    store_first(product + i,
                times_sigmoid(load_first(product + i, count), load_first(gates + i, count)), count);
  });
}

[[gnu::flatten]] float sum_of_squares(const float* values, int64_t size) {
  Vec squares{};
  for_each_vector(size, [&](int64_t i, int64_t count) {
    const Vec some = load_first(values + i, count);
    squares = fma(some, some, squares);
  });
  return sum_of(squares);
}

[[gnu::flatten]] void normalize(float* out, const float* in, const Norm& norm, int64_t size) {
  float mean = 0;
  if (norm.subtract_mean) {
    Vec sums{};
    for_each_vector(size, [&](int64_t i, int64_t count) { sums += load_first(in + i, count); });
    mean = sum_of(sums) / static_cast<float>(size);
  }
  Vec squares{};
  for_each_vector(size, [&](int64_t i, int64_t count) {
    const Vec centred = load_first(in + i, count, mean) - mean;
    squares = fma(centred, centred, squares);
  });
  const float factor =
      1 / __builtin_sqrtf(sum_of(squares) / static_cast<float>(size) + norm.epsilon);
  const float* scale = norm.scale.data;
  const float* bias = norm.bias.data;
  for_each_vector(size, [=](int64_t i, int64_t count) {
    Vec value = (load_first(in + i, count) - mean) * factor;
    if (scale != nullptr) value *= load_first(scale + i, count);
    if (bias != nullptr) value += load_first(bias + i, count);
    store_first(out + i, value, count);
  });
}

[[gnu::flatten]] void rotate(float* head, const float* cosines_then_sines, const Rope& rope) {
  const int half = rope.dimensions / 2;
  const float* sines = cosines_then_sines + half;
  float* firsts = head + rope.first;
  float* seconds = firsts + rope.to_partner();
  if (rope.interleaved) {
    for (int64_t i = 0; i < half; ++i) {
      const float x = firsts[2 * i];
      const float y = seconds[2 * i];
      firsts[2 * i] = x * cosines_then_sines[i] - y * sines[i];
      seconds[2 * i] = y * cosines_then_sines[i] + x * sines[i];
    }
    return;
  }
  for_each_vector(half, [=](int64_t i, int64_t count) {
    const Vec cosine = load_first(cosines_then_sines + i, count);
    const Vec sine = load_first(sines + i, count);
    const Vec x = load_first(firsts + i, count);
    const Vec y = load_first(seconds + i, count);
    store_first(firsts + i, fma(x, cosine, -y * sine), count);
    store_first(seconds + i, fma(y, cosine, x * sine), count);
  });
}

[[gnu::flatten]] void scale_and_cap(float* out, const float* values, float scale, float cap,
                                    int64_t size) {
  for_each_vector(size, [=](int64_t i, int64_t count) {
    const Vec scaled = load_first(values + i, count) * scale;
    store_first(out + i, cap == 0 ? scaled : tanh(scaled / cap) * cap, count);
  });
}

[[gnu::flatten]] Largest largest(const float* values, int64_t size) {
  Vec maxima = splat(-kInfinity);
  Bits not_finite{};
  for_each_vector(size, [&](int64_t i, int64_t count) {
    const Vec some = load_first(values + i, count, values[0]);
    maxima = max(some, maxima);
    not_finite |= as<Bits>(some * 0.0F) << 1;
  });
  return {.value = max_of(maxima),
          .all_finite = reduce(not_finite, [](Bits a, Bits b) { return a | b; }) == 0};
}

[[gnu::flatten]] float exponentials(float* out, const float* values, float shift, float factor,
                                    int64_t size) {
  Vec sums{};
  for_each_vector(size, [&](int64_t i, int64_t count) {
    const Vec powers = exp2((load_first(values + i, count, -kInfinity) - shift) * factor * kLog2E);
    store_first(out + i, powers, count);
    sums += powers;
  });
  return sum_of(sums);
}

[[gnu::flatten]] float sum_at_least(const float* values, float least, int64_t size) {
  Vec sums{};
  for_each_vector(size, [&](int64_t i, int64_t count) {
    const Vec some = load_first(values + i, count);
    sums += some >= least ? some : Vec{};
  });
  return sum_of(sums);
}

int64_t find_at_least(const float* values, float least, int64_t size) {
  int64_t i = 0;
  while (i + kLanes <= size && lanes_at_least(load(values + i), splat(least)) == 0) i += kLanes;
  while (i < size && values[i] < least) ++i;
  return i;
}

[[gnu::flatten]] int64_t copy_at_least(float* out, const float* values, float least, int64_t size) {
  int64_t copied = 0;
  for_each_vector(size, [&](int64_t i, int64_t count) {
    uint32_t lanes = lanes_at_least(load_first(values + i, count), splat(least));
    for (lanes &= (1U << count) - 1; lanes != 0; lanes &= lanes - 1) {
      out[copied++] = values[i + __builtin_ctz(lanes)];
    }
  });
  return copied;
}

int32_t read_memory(const std::byte* bytes, size_t size) {
  constexpr size_t kAhead = 2048;
  Int seen{};
  for (size_t line = 0; line < size; line += kCacheLine) {
    __builtin_prefetch(bytes + line + kAhead);
    RELIGHT_UNROLL
    for (size_t i = 0; i < kCacheLine; i += sizeof seen) seen |= load<Int>(bytes + line + i);
  }
  return reduce(seen, [](Int a, Int b) { return a | b; });
}

}  // namespace

void add_row_kernels(Kernels& kernels) {
  kernels.rows = {.add_scaled = add_scaled,
                  .multiply = multiply_rows,
                  .gate = gate,
                  .sum_of_squares = sum_of_squares,
                  .normalize = normalize,
                  .rotate = rotate,
                  .scale_and_cap = scale_and_cap,
                  .largest = largest,
                  .exponentials = exponentials,
                  .sum_at_least = sum_at_least,
                  .find_at_least = find_at_least,
                  .copy_at_least = copy_at_least,
                  .read_memory = read_memory};
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
