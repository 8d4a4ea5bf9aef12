#include "worker/backend/cpu/kernels/crossed_tile.h"
#include "worker/backend/cpu/kernels/inputs.h"
#include "worker/backend/cpu/kernels/outputs.h"
#include "worker/backend/cpu/kernels/running_sums.h"
#include "worker/backend/cpu/kernels/table.h"

namespace relight::backend::cpu::RELIGHT_ISA {
namespace {

constexpr int tile_rows(Format format) {
  // A crossed tile holds twice the weights and inputs, and their sums.
  if (kCrossesRows && format == Format::kFixed16) return kFloatTileRows - 2;
  return is_integer(format) ? kIntegerTileRows : kFloatTileRows;
}

// Asks for weights that will be needed soon, a little for each cache line that is multiplied.
struct Prefetcher {
  const std::byte* next;
  size_t stride;

  template <int kRows, int kBytesRead>
  RELIGHT_INLINE void advance() {
    // What a tall tile asks for is a whole panel away, and would only crowd the first-level cache.
    constexpr int kLocality = kRows <= kFloatTileRows / 3 ? 3 : 2;
    RELIGHT_UNROLL
    for (int read = 0; read < kBytesRead; read += kCacheLine) {
      __builtin_prefetch(next, 0, kLocality);
      next += stride;
    }
  }
};

template <Format kFormat, int kRows>
RELIGHT_INLINE void multiply_block(Tile<kFormat, kRows>& tile, const std::byte* lanes,
                                   const InputBlock<kFormat>* inputs, Prefetcher& prefetcher) {
  constexpr int kDepth = lane_depth(kFormat);
  for (int k = 0; k < kBlockDepth; k += kDepth, lanes += kPanelWidth * lane_bytes(kFormat)) {
    prefetcher.advance<kRows, Tile<kFormat, kRows>::kWidth * lane_bytes(kFormat)>();
    tile.step(lanes, &inputs->values[k], sizeof *inputs);
  }
}

// Fills a tile's width of `sums`, from `column`.
template <Format kFormat, int kRows>
  requires(kFormat < Format::kFixed16)
RELIGHT_INLINE void multiply_columns(const PanelTask& task, const InputBlock<kFormat>* inputs,
                                     int column, Prefetcher& prefetcher, PanelSums* sums) {
  Tile<kFormat, kRows> tile;
  const std::byte* next = task.panel;
  for (int block = 0, left_in_group = 0; block < task.shape.blocks; ++block) {
    if (kFormat == Format::kFp8 && left_in_group-- == 0) {
      const float* factors = reinterpret_cast<const float*>(next) + column;
      tile.for_each([&](Vec& sum, int, int vector) { sum *= load(&factors[vector * kLanes]); });
      next += task.shape.header_bytes;
      left_in_group = task.shape.blocks_per_group - 1;
    }
    multiply_block(tile, next + column * lane_bytes(kFormat), inputs, prefetcher);
    next += block_bytes(kFormat);
    inputs += kRows;
  }
  tile.for_each(
      [&](Vec sum, int row, int vector) { store(&sums[row][column + vector * kLanes], sum); });
}

template <int kRows>
RELIGHT_INLINE Tile<Format::kFixed16, kRows> multiply_segment(
    const std::byte* lanes, const InputBlock<Format::kFixed16>* inputs, int blocks,
    Prefetcher& prefetcher) {
  constexpr size_t kBlockBytes = block_bytes(Format::kFixed16);
  asm("" : "+r"(blocks));  // If GCC knows that there is one, it gives each sum two registers.
#ifdef RELIGHT_PAIR_SUM
  if constexpr (kRows >= kLeastCrossedRows) {
    CrossedTile<kRows> tile(inputs);
    for (; blocks > 0; --blocks, inputs += kRows) {
      for (int k = 0; k < kBlockDepth; k += tile.kDepth) {
        tile.step(lanes, inputs, k, [&] { prefetcher.advance<kRows, kCacheLine>(); });
        lanes += kBlockBytes / kBlockDepth * tile.kDepth;
      }
    }
    tile.finish();
    return tile;
  }
#endif
  Tile<Format::kFixed16, kRows> tile;
  for (; blocks > 0; --blocks, lanes += kBlockBytes, inputs += kRows) {
    multiply_block(tile, lanes, inputs, prefetcher);
  }
  return tile;
}

template <Format kFormat, int kRows>
  requires(kFormat == Format::kFixed16)
RELIGHT_INLINE void multiply_columns(const PanelTask& task, const InputBlock<kFormat>* inputs,
                                     int column, Prefetcher& prefetcher, PanelSums* sums) {
  RunningSums<kRows> running(sums, column);
  const std::byte* next = task.panel + ptrdiff_t{column} * lane_bytes(kFormat);
  for (int left = task.shape.blocks; left > 0; left -= kSegmentBlocks) {
    const ptrdiff_t blocks = left < kSegmentBlocks ? left : kSegmentBlocks;
    Tile<kFormat, kRows> tile = multiply_segment<kRows>(next, inputs, blocks, prefetcher);
    running.begin_round();
    tile.for_each([&](Int sum, ptrdiff_t row, ptrdiff_t vector) {
      running.add(row, vector, __builtin_convertvector(sum, Vec), inputs[row].unit);
    });
    next += blocks * block_bytes(kFormat);
    inputs += blocks * kRows;
  }
  running.finish();
}

template <Format kFormat, int kRows>
RELIGHT_INLINE void multiply_integers(Tile<kFormat, kRows>& tile, const std::byte* lanes,
                                      const InputBlock<kFormat>* inputs, Prefetcher& prefetcher) {
  using Math = Arithmetic<kFormat>;
  if constexpr (SumsInHalves<Math>) {
    multiply_block(tile, lanes, inputs, prefetcher);
    tile.for_each([&](Int& sum, int row, int) { sum = Math::add_halves(sum) + inputs[row].start; });
  } else {
    tile.for_each([&](Int& sum, int row, int) { sum = Int{} + inputs[row].start; });
    multiply_block(tile, lanes, inputs, prefetcher);
  }
}

// Scales a block's integer sums and adds them to the running sums.
template <bool kHasZeroPoints, Format kFormat, int kRows>
RELIGHT_INLINE void add_block(RunningSums<kRows>& running, Tile<kFormat, kRows>& tile,
                              const uint16_t* header, const InputBlock<kFormat>* inputs) {
  RELIGHT_UNROLL
  for (ptrdiff_t vector = 0; vector < tile.kVectors; ++vector) {
    const Vec scales = load_f16(&header[vector * kLanes]);
    const Vec minus_rounder = scales * -kRounder;  // Exact, since a scale has only 11 bits.
    Vec zeros{};
    if constexpr (kHasZeroPoints) {
      constexpr float kMiddle = middle_code(kFormat);
      zeros = (load_f16(&header[kPanelWidth + vector * kLanes]) - kMiddle) * scales;
    }
    RELIGHT_UNROLL
    for (ptrdiff_t row = 0; row < kRows; ++row) {
      const Int sum = tile.sums[row][vector];
      Vec scaled = InputBlock<kFormat>::kSumsAreFloats ? fma(as<Vec>(sum), scales, minus_rounder)
                                                       : __builtin_convertvector(sum, Vec) * scales;
      if constexpr (kHasZeroPoints) scaled = fma(zeros, splat(inputs[row].minus_sum), scaled);
      running.add(row, vector, scaled, inputs[row].scale);
    }
  }
}

template <Format kFormat, int kRows>
  requires(is_integer(kFormat) && !is_fp4(kFormat))
RELIGHT_INLINE void multiply_columns(const PanelTask& task, const InputBlock<kFormat>* inputs,
                                     int column, Prefetcher& prefetcher, PanelSums* sums) {
  const PanelShape shape = task.shape;
  RunningSums<kRows> running(sums, column);
  const std::byte* next = task.panel;
  const uint16_t* header = nullptr;
  for (int block = 0, left_in_group = 0; block < shape.blocks; ++block) {
    if (left_in_group-- == 0) {
      header = reinterpret_cast<const uint16_t*>(next) + column;
      next += shape.header_bytes;
      left_in_group = shape.blocks_per_group - 1;
      prefetcher.advance<kRows, kCacheLine>();
    }
    Tile<kFormat, kRows> tile;
    multiply_integers(tile, next + column * lane_bytes(kFormat), inputs, prefetcher);
    running.begin_round();
    if (shape.has_zero_points) {
      add_block<true>(running, tile, header, inputs);
    } else {
      add_block<false>(running, tile, header, inputs);
    }
    next += block_bytes(kFormat);
    inputs += kRows;
  }
  running.finish();
}

// NVFP4's are divided by kFp8ReadScale. MXFP4's smallest, 2^-127, reads as 0.
template <Format kFormat>
RELIGHT_INLINE Vec load_run_scales(const std::byte* bytes) {
  if constexpr (kFormat == Format::kNvfp4) return load_fp8(bytes);
  return as<Vec>(as<Bits>(load_widened<uint8_t>(bytes)) << 23);
}

// Multiplies the terms of a block that share `scales`, and adds them to the running sums.
template <Format kFormat, int kRows>
RELIGHT_INLINE void add_run(RunningSums<kRows>& running, const std::byte* lanes,
                            const std::byte* scales, const InputBlock<kFormat>* inputs, int run,
                            Prefetcher& prefetcher) {
  using Math = Arithmetic<kFormat>;
  Tile<kFormat, kRows> tile;
  tile.for_each([&](Int& sum, int row, int) { sum = Int{} + inputs[row].starts[run]; });
  constexpr int kRunDepth = run_depth(kFormat);  // GCC does not unroll a loop that tests a call.
  RELIGHT_UNROLL
  for (int k = 0; k < kRunDepth; k += lane_depth(kFormat)) {
    prefetcher.advance<kRows, Tile<kFormat, kRows>::kWidth * lane_bytes(kFormat)>();
    const ptrdiff_t term = run * run_depth(kFormat) + k;
    tile.step(lanes + term * kPanelWidth / 2, &inputs->values[term], sizeof *inputs);
  }
  running.begin_round();
  RELIGHT_UNROLL
  for (ptrdiff_t vector = 0; vector < tile.kVectors; ++vector) {
    const Vec factors = load_run_scales<kFormat>(scales + vector * kLanes);
    const Vec minus_rounder = factors * -kRounder;
    RELIGHT_UNROLL
    for (ptrdiff_t row = 0; row < kRows; ++row) {
      Int sum = tile.sums[row][vector];
      if constexpr (SumsInHalves<Math>) sum = Math::add_halves(sum);
      const Vec scaled = InputBlock<kFormat>::kSumsAreFloats
                             ? fma(as<Vec>(sum), factors, minus_rounder)
                             : __builtin_convertvector(sum, Vec) * factors;
      running.add(row, vector, scaled, inputs[row].scale);
    }
  }
}

template <Format kFormat, int kRows>
  requires(is_fp4(kFormat))
RELIGHT_INLINE void multiply_columns(const PanelTask& task, const InputBlock<kFormat>* inputs,
                                     int column, Prefetcher& prefetcher, PanelSums* sums) {
  constexpr int kRuns = InputBlock<kFormat>::kRuns;
  RunningSums<kRows> running(sums, column);
  const std::byte* next = task.panel;
  const std::byte* scales = nullptr;
#pragma GCC unroll 1
  for (unsigned run = 0, end = task.shape.blocks * kRuns; run < end; ++run) {
    if (run % 2 == 0) {
      scales = next + column;
      next += ptrdiff_t{2} * kPanelWidth;
      prefetcher.advance<kRows, kCacheLine>();
    }
    add_run(running, next + column * lane_bytes(kFormat), scales, inputs, run % kRuns, prefetcher);
    scales += kPanelWidth;
    if (run % kRuns == kRuns - 1) {
      next += block_bytes(kFormat);
      inputs += kRows;
    }
  }
  running.finish();
}

template <Format kFormat, int kRows>
[[gnu::noinline]] void multiply_tile(const PanelTask& task, const InputBlock<kFormat>* inputs,
                                     Prefetcher& shared_prefetcher, PanelSums* sums) {
  Prefetcher prefetcher = shared_prefetcher;
#pragma GCC unroll 1
  for (int column = 0; column < kPanelWidth; column += Tile<kFormat, kRows>::kWidth) {
    multiply_columns<kFormat, kRows>(task, inputs, column, prefetcher, sums);
  }
  shared_prefetcher = prefetcher;
}

// A single pass over a panel fetches just ahead of itself. Several share out the next panel, so
// that memory is busy for as long as the arithmetic is.
Prefetcher plan_prefetch(const PanelTask& task) {
  constexpr size_t kStreamDistance = 2048;
  const size_t tiles = task.end_tile - task.first_tile;
  if (tiles == 1 && tile_vectors(task.tiles.size(task.first_tile)) * kLanes == kPanelWidth) {
    return {task.panel + kStreamDistance, kCacheLine};
  }
  return {task.panel + task.shape.bytes, (kCacheLine + tiles - 1) / tiles};
}

template <Format kFormat>
void multiply(const PanelTask& task) {
  Prefetcher prefetcher = plan_prefetch(task);
  int64_t first_row = task.tiles.start(task.first_tile);
  for (int tile = task.first_tile; tile < task.end_tile; ++tile) {
    const auto rows = static_cast<int>(task.tiles.start(tile + 1) - first_row);
    const auto* inputs =
        reinterpret_cast<const InputBlock<kFormat>*>(task.inputs) + first_row * task.shape.blocks;
    prefetch_outputs(task, first_row, rows);
    alignas(kCacheLine) PanelSums sums[tile_rows(kFormat)];
    with_rows<tile_rows(kFormat)>(
        rows, [&](auto count) { multiply_tile<kFormat, count()>(task, inputs, prefetcher, sums); });
    write_outputs(task, sums, first_row, rows);
    first_row += rows;
  }
}

template <Format kFormat>
int64_t exercise(int64_t rounds) {
  using Math = Arithmetic<kFormat>;
  using Sums = Tile<kFormat, 6>;
  Sums tile;
  typename Math::Operand operand{};
  for (int64_t round = 0; round < rounds; ++round) {
    tile.for_each([&](auto& sum, int, int) {
      keep_in_register(operand);
      sum = Math::multiply_add(operand, operand, sum);
      keep_in_register(sum);
    });
  }
  return rounds * 6 * Sums::kWidth * 2 * lane_depth(kFormat) / Math::kParts;
}

template <Format kFormat>
constexpr MatmulKernels matmul_kernels() {
  MatmulKernels kernels;
  if constexpr (kFormat != Format::kFixed16 || kHasFixedPoint) {
    kernels = {.tile_rows = tile_rows(kFormat),
               .input_block_bytes = sizeof(InputBlock<kFormat>),
               .pack_row = pack_row<kFormat>,
               .multiply = multiply<kFormat>,
               .exercise = exercise<kFormat>};
  }
  if constexpr (is_replaced(kFormat)) kernels.to_fixed_point = to_fixed_point<kFormat>;
  return kernels;
}

}  // namespace

void add_matmul_kernels(Kernels& kernels) {
  kernels.matmul = {matmul_kernels<Format::kF32>(),     matmul_kernels<Format::kF16>(),
                    matmul_kernels<Format::kBF16>(),    matmul_kernels<Format::kFp8>(),
                    matmul_kernels<Format::kFixed16>(), matmul_kernels<Format::kInt8>(),
                    matmul_kernels<Format::kInt4>(),    matmul_kernels<Format::kMxfp4>(),
                    matmul_kernels<Format::kNvfp4>()};
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
