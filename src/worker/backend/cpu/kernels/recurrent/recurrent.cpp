#include "worker/backend/operations/recurrent.h"

#include "worker/backend/cpu/kernels/recurrent/state_store.h"
#include "worker/backend/cpu/kernels/simd/simd.h"
#include "worker/backend/cpu/kernels/table.h"

namespace relight::backend::cpu::RELIGHT_ISA {
namespace {

constexpr int kLineFloats = kCacheLine / sizeof(float);
// Rows lie pages apart, where the hardware does not look ahead.
constexpr int kRowsAhead = 3;

RELIGHT_INLINE void fetch(const float* values, int64_t size) {
  for (int64_t i = 0; i < size; i += kLineFloats) __builtin_prefetch(values + i);
}

RELIGHT_INLINE Vec silu(Vec x) { return times_sigmoid(x, x); }

RELIGHT_INLINE void convolve_vector(const ConvolutionTask& task, int taps, const float* tail,
                                    const float* in, float* out, int64_t i, int64_t count) {
  constexpr int64_t kWidth = Convolution::kTileChannels;
  const int64_t channels = task.channels;
  const int64_t last = taps - 1;
  float* const to = task.run.to + i;
  Vec newest = load_first(in + i, count);
  if (task.gated) newest *= load_first(in + channels + i, count);

  Vec sum = task.bias != nullptr ? load_first(task.bias + i, count) : Vec{};
  sum = fma(load_first(task.weights + i, count), load(tail + i), sum);
#pragma GCC unroll 3
  for (int64_t tap = 1; tap <= last; ++tap) {
    const Vec input = tap < last ? load(tail + tap * kWidth + i) : newest;
    sum = fma(load_first(task.weights + tap * channels + i, count), input, sum);
    store(to + (tap - 1) * kWidth, input);
  }
  store_first(out + i, task.gated ? sum * load_first(in + 2 * channels + i, count) : silu(sum),
              count);
}

RELIGHT_INLINE void convolve_rows(const ConvolutionTask& task, int taps) {
  const TileRun& run = task.run;
  if (run.next != nullptr) fetch(run.next, int64_t{taps - 1} * Convolution::kTileChannels);
  for (int64_t row = 0; row < run.rows; ++row) {
    const float* tail = row == 0 ? run.from : run.to;
    const float* in = run.in + row * run.in_stride;
    float* out = run.out + row * run.out_stride;
    if (row + kRowsAhead < run.rows) {
      for (int64_t part = 0; part < (task.gated ? 3 : 1); ++part) {
        fetch(in + kRowsAhead * run.in_stride + part * task.channels, run.columns);
      }
      fetch(out + kRowsAhead * run.out_stride, run.columns);
    }
    int64_t i = 0;
    for (; i + kLanes <= run.columns; i += kLanes)
      convolve_vector(task, taps, tail, in, out, i, kLanes);
    // The channels that do not exist are zeros, so that the whole tile is written.
    for (; i < Convolution::kTileChannels; i += kLanes) {
      convolve_vector(task, taps, tail, in, out, i, run.columns - i);
    }
  }
}

[[gnu::flatten]] void convolve(const ConvolutionTask& shared) {
  const ConvolutionTask task = shared;  // No store can change a copy, so it stays in registers.
  // Published models have one of these two.
  if (task.taps == 3) return convolve_rows(task, 3);
  if (task.taps == 4) return convolve_rows(task, 4);
  convolve_rows(task, task.taps);
}

// A strip is as many of a tile's columns as go through the rows together.
constexpr int kStripVectors = 2;
constexpr int kStripColumns = kStripVectors * kLanes;
constexpr int64_t kTileColumns = Recurrence::kTileColumns;
static_assert(kTileColumns % kStripColumns == 0);

// Sᵀx for one strip. Even and odd keys are summed apart, which hides an addition's latency.
class StripSums {
 public:
  RELIGHT_INLINE void add(int parity, int vector, Vec state, float x) {
    sums_[parity][vector] = fma(state, splat(x), sums_[parity][vector]);
  }
  RELIGHT_INLINE Vec total(int vector) const { return sums_[0][vector] + sums_[1][vector]; }

 private:
  Vec sums_[2][kStripVectors] = {};
};

// Calls visit(key, its parity) for each key, and pair(key) before each two.
RELIGHT_INLINE void for_each_key(int64_t key_size, auto pair, auto visit) {
  for (int64_t key = 0; key < key_size; key += 2) {
    pair(key);
    visit(key, 0);
    visit(key + 1, 1);
  }
}

RELIGHT_INLINE int64_t place_in_strip(int64_t key, int64_t vector) {
  return key * kTileColumns + vector * kLanes;
}

// The delta rule needs Sᵀk before it can write. So each row's pass also takes that product for the
// next row, with the same sums in the same order as the pass of its own that a run's first row has.
template <bool kDelta, bool kToCache>
RELIGHT_INLINE void scan_strip(const ScanTask& task, int64_t first_column,
                               [[maybe_unused]] TileChecksum& checksum) {
  const TileRun& run = task.run;
  const int64_t key_size = task.key_size;
  const float* from = run.from + first_column;
  float* const to = run.to + first_column;
  const float* next = first_column == 0 ? run.next : nullptr;

  StripSums recalled;
  if constexpr (kDelta) {
    for_each_key(
        key_size, [](int64_t) {},
        [&](int64_t key, int parity) {
          RELIGHT_UNROLL
          for (int vector = 0; vector < kStripVectors; ++vector) {
            recalled.add(parity, vector, load(from + place_in_strip(key, vector)), task.keys[key]);
          }
        });
  }

  const int64_t rows = kToCache ? 1 : run.rows;
  for (int64_t row = 0; row < rows; ++row, from = to, next = nullptr) {
    const float* queries = task.queries + row * run.in_stride;
    const float* keys = task.keys + row * run.in_stride;
    const float* next_keys = row + 1 < rows ? keys + run.in_stride : keys;
    const float* in = run.in + row * run.in_stride + first_column;
    float* out = run.out + row * run.out_stride + first_column;
    if (row + kRowsAhead < rows) {
      fetch(queries + kRowsAhead * run.in_stride, key_size);
      fetch(keys + kRowsAhead * run.in_stride, key_size);
      fetch(in + kRowsAhead * run.in_stride, kStripColumns);
      fetch(out + kRowsAhead * run.out_stride, kStripColumns);
    }

    const HeadStep step = task.steps[row * task.steps_stride];
    const Vec decay = splat(step.decay);
    const auto columns_from = [&](int64_t at) { return run.columns - first_column - at; };
    Vec written[kStripVectors];
    RELIGHT_UNROLL
    for (int vector = 0; vector < kStripVectors; ++vector) {
      const int64_t at = int64_t{vector} * kLanes;
      Vec value = load_first(in + at, columns_from(at));
      if constexpr (kDelta) value = fma(-decay, recalled.total(vector), value);
      written[vector] = value * step.strength;
    }

    StripSums read;
    recalled = {};
    for_each_key(
        key_size,
        [&](int64_t key) {
          if (next == nullptr) return;
          RELIGHT_UNROLL
          for (int i = 0; i < 2 * kTileColumns; i += kLineFloats) {
            __builtin_prefetch(next + key * kTileColumns + i, 0, 2);
          }
        },
        [&](int64_t key, int parity) {
          const float k = keys[key];
          const float q = queries[key];
          const float next_k = next_keys[key];
          RELIGHT_UNROLL
          for (int vector = 0; vector < kStripVectors; ++vector) {
            const int64_t at = place_in_strip(key, vector);
            const Vec state = fma(splat(k), written[vector], load(from + at) * decay);
            if constexpr (kToCache) {
              stream(to + at, state);
              checksum.add(state, first_column + at);
            } else {
              store(to + at, state);
            }
            read.add(parity, vector, state, q);
            if constexpr (kDelta) recalled.add(parity, vector, state, next_k);
          }
        });

    RELIGHT_UNROLL
    for (int vector = 0; vector < kStripVectors; ++vector) {
      const int64_t at = int64_t{vector} * kLanes;
      Vec result = read.total(vector);
      if constexpr (!kDelta) {
        result = fma(load_first(in + at, columns_from(at)), splat(task.skip), result);
      }
      store_first(out + at, result, columns_from(at));
    }
  }
}

template <bool kDelta>
[[gnu::flatten]] void scan(const ScanTask& shared) {
  const ScanTask task = shared;
  TileChecksum checksum;
  if (task.run.checksum == nullptr) {
    for (int64_t column = 0; column < kTileColumns; column += kStripColumns) {
      scan_strip<kDelta, /*kToCache=*/false>(task, column, checksum);
    }
    return;
  }
  // Decoding waits for memory, and this way its writes overlap its reads.
  for (int64_t column = 0; column < kTileColumns; column += kStripColumns) {
    scan_strip<kDelta, /*kToCache=*/true>(task, column, checksum);
  }
  end_streaming();
  *task.run.checksum = checksum.value();
}

[[gnu::flatten]] float sum_of_squares(const float* values, const float* gates, int64_t size) {
  Vec sums{};
  for (int64_t i = 0; i < size; i += kLanes) {
    Vec some = load_first(values + i, size - i);
    if (gates != nullptr) some *= silu(load_first(gates + i, size - i));
    sums = fma(some, some, sums);
  }
  return sum_of(sums);
}

[[gnu::flatten]] void gate_and_scale(float* values, const float* gates, const float* scale,
                                     float factor, int64_t size) {
  for (int64_t i = 0; i < size; i += kLanes) {
    const int64_t count = size - i;
    const Vec gated = load_first(values + i, count) * silu(load_first(gates + i, count));
    store_first(values + i, gated * factor * load_first(scale + i, count), count);
  }
}

}  // namespace

void add_recurrent_kernels(Kernels& kernels) {
  kernels.recurrent = {.convolve = convolve,
                       .scan_delta = scan<true>,
                       .scan_mamba = scan<false>,
                       .sum_of_squares = sum_of_squares,
                       .gate_and_scale = gate_and_scale};
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
