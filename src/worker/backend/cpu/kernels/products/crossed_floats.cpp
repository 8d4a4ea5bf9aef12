// Winograd's inner product in floats, for CPUs that add on units that cannot multiply:
//
//   x·w + y·v = (v ± x)(y ± w) ∓ x·y ∓ w·v
//
// Of every three terms, two are crossed so. Floats round, so unlike in crossed_tile.h every row is
// crossed alike, whatever its tile. Inputs and weights are first scaled to the same size, and the
// signs take turns, so that what is added and taken off again stays as small as the sum itself.

#include "worker/backend/cpu/kernels/products/outputs.h"
#include "worker/backend/cpu/kernels/products/products.h"
#include "worker/backend/cpu/kernels/simd/tile.h"
#include "worker/backend/cpu/kernels/table.h"

namespace relight::backend::cpu::RELIGHT_ISA {

#ifdef RELIGHT_PAIR_SUM

namespace {

// Two registers for each row, and room for two terms of weights, two inputs and their sums.
constexpr int kCrossedTileRows = kFloatTileRows - 2;

// Only a row's first block has the last two members set.
struct CrossedBlock {
  float values[kBlockDepth];
  float unit;
  float products;  // The sum of its ±x·y.
};

template <int... kLane>
RELIGHT_INLINE Vec signed_products(Vec low, Vec high, Vec sums,
                                   std::integer_sequence<int, kLane...>) {
  static_assert(kBlockDepth == 2 * kLanes);
  constexpr Vec kLowSigns = {crossing_sign(kLane)...};
  constexpr Vec kHighSigns = {crossing_sign(kLanes + kLane)...};
  sums = fma(low * kLowSigns, __builtin_shufflevector(low, high, (kLane + 1)...), sums);
  return fma(high * kHighSigns, __builtin_shufflevector(high, high, (kLane + 1)...), sums);
}

void pack_crossed_row(const float* row, int64_t columns, std::byte* blocks, size_t stride) {
  Vec squares[2]{};
  for (int64_t first = 0; first < columns; first += kBlockDepth) {
    RELIGHT_UNROLL
    for (int64_t i = 0; i < 2; ++i) {
      const Vec some = load_first(row + first + i * kLanes, columns - first - i * kLanes);
      squares[i] = fma(some, some, squares[i]);
    }
  }
  const float size = __builtin_sqrtf(sum_of(squares[0] + squares[1]) / static_cast<float>(columns));
  const auto unit = as<float>(as<uint32_t>(size) & kExponentBits);
  const float inverse = unit > 0 ? 1 / unit : 0;
  auto& head = *reinterpret_cast<CrossedBlock*>(blocks);
  Vec products{};
  for (int64_t first = 0; first < columns; first += kBlockDepth, blocks += stride) {
    const Vec low = load_first(row + first, columns - first) * inverse;
    const Vec high = load_first(row + first + kLanes, columns - first - kLanes) * inverse;
    store(blocks, low);
    store(blocks + sizeof low, high);
    products = signed_products(low, high, products, std::make_integer_sequence<int, kLanes>());
  }
  head.unit = unit;
  head.products = sum_of(products);
}

// Adds terms k and k + 1, and their ±x·y and ±w·v.
template <bool kIsPositive, int kRows>
RELIGHT_INLINE void cross(Tile<Format::kF32, kRows>& tile, const float* lanes,
                          const CrossedBlock* inputs, ptrdiff_t k) {
  constexpr int kVectors = kPanelWidth / kLanes;
  Vec w[kVectors];
  Vec v[kVectors];
  RELIGHT_UNROLL
  for (ptrdiff_t i = 0; i < kVectors; ++i) {
    w[i] = load(lanes + k * kPanelWidth + i * kLanes);
    v[i] = load(lanes + (k + 1) * kPanelWidth + i * kLanes);
  }
  RELIGHT_UNROLL
  for (int row = 0; row < kRows; ++row) {
    const Vec x = splat(inputs[row].values[k]);
    const Vec y = splat(inputs[row].values[k + 1]);
    RELIGHT_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      Vec& sum = tile.sums[row][i];
      sum = kIsPositive ? fma(v[i] + x, y + w[i], sum) : fma(v[i] - x, y - w[i], sum);
    }
    asm volatile("" ::: "memory");  // Or the compiler would load more rows than it has room for.
  }
}

template <int kRows>
[[gnu::noinline]] void multiply_crossed_tile(const PanelTask& task, const CrossedBlock* inputs,
                                             Prefetcher& shared_prefetcher, PanelSums* sums) {
  static_assert(tile_vectors(kRows) * kLanes == kPanelWidth);
  constexpr int kTermBytes = kPanelWidth * sizeof(float);
  Prefetcher prefetcher = shared_prefetcher;
  Tile<Format::kF32, kRows> tile;
  const auto* weight_products = reinterpret_cast<const float*>(task.panel);
  const float* lanes = weight_products + kPanelWidth;
  const CrossedBlock* next = inputs;
  const auto add_plain = [&](ptrdiff_t k) __attribute__((always_inline)) {
    prefetcher.advance<kRows, kTermBytes>();
    tile.step(reinterpret_cast<const std::byte*>(lanes + k * kPanelWidth), &next->values[k],
              sizeof *next);
  };
  for (int left = task.shape.blocks; left > 0; --left) {
#pragma GCC unroll 1
    for (ptrdiff_t k = 0; k < kCrossedTerms; k += 6) {
      prefetcher.advance<kRows, 2 * kTermBytes>();
      cross<true>(tile, lanes, next, k);
      add_plain(k + 2);
      prefetcher.advance<kRows, 2 * kTermBytes>();
      cross<false>(tile, lanes, next, k + 3);
      add_plain(k + 5);
    }
    RELIGHT_UNROLL
    for (int k = kCrossedTerms; k < kBlockDepth; ++k) add_plain(k);
    lanes += ptrdiff_t{kBlockDepth} * kPanelWidth;
    next += kRows;
  }
  tile.for_each([&](Vec sum, ptrdiff_t row, ptrdiff_t vector) {
    const Vec excess = load(weight_products + vector * kLanes) + inputs[row].products;
    store(&sums[row][vector * kLanes], (sum - excess) * inputs[row].unit);
  });
  shared_prefetcher = prefetcher;
}

void multiply_crossed(const PanelTask& task) {
  Prefetcher prefetcher = plan_prefetch(task);
  for_each_tile<CrossedBlock, kCrossedTileRows>(task, [&](auto rows, auto* inputs, auto* sums) {
    multiply_crossed_tile<rows()>(task, inputs, prefetcher, sums);
  });
}

}  // namespace

void add_crossed_float_kernels(Kernels& kernels) {
  kernels.matmul[static_cast<int>(Format::kCrossed32)] = {.tile_rows = kCrossedTileRows,
                                                          .input_block_bytes = sizeof(CrossedBlock),
                                                          .takes_slices = false,
                                                          .pack_row = pack_crossed_row,
                                                          .multiply = multiply_crossed};
}

#else

void add_crossed_float_kernels(Kernels& /*kernels*/) {}

#endif

}  // namespace relight::backend::cpu::RELIGHT_ISA
