#include "worker/backend/cpu/kernels/products/crossed_tile.h"
#include "worker/backend/cpu/kernels/products/inputs.h"
#include "worker/backend/cpu/kernels/products/outputs.h"
#include "worker/backend/cpu/kernels/products/products.h"
#include "worker/backend/cpu/kernels/products/running_sums.h"
#include "worker/backend/cpu/kernels/table.h"

namespace relight::backend::cpu::RELIGHT_ISA {
namespace {

constexpr int tile_rows(Format format) {
  // A crossed tile holds twice the weights and inputs, and their sums.
  if (kCrossesRows && format == Format::kFixed16) return kFloatTileRows - 2;
  return kFloatTileRows;
}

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
  if (task.slice.resumes()) {
    tile.for_each(
        [&](Vec& sum, int row, int vector) { sum = load(&sums[row][column + vector * kLanes]); });
  }
  const std::byte* next = task.panel;
  for (int block = 0, left_in_group = task.slice.left_in_group; block < task.shape.blocks;
       ++block) {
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
  static_assert(Slice::kBlocksMultiple % kSegmentBlocks == 0);
  RunningSums<kRows> running(sums, column, task.slice.resumes());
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
[[gnu::noinline]] void multiply_tile(const PanelTask& task, const InputBlock<kFormat>* inputs,
                                     Prefetcher& shared_prefetcher, PanelSums* sums) {
  Prefetcher prefetcher = shared_prefetcher;
#pragma GCC unroll 1
  for (int column = 0; column < kPanelWidth; column += Tile<kFormat, kRows>::kWidth) {
    multiply_columns<kFormat, kRows>(task, inputs, column, prefetcher, sums);
  }
  shared_prefetcher = prefetcher;
}

template <Format kFormat>
void multiply(const PanelTask& task) {
  Prefetcher prefetcher = plan_prefetch(task);
  for_each_tile<InputBlock<kFormat>, tile_rows(kFormat)>(
      task, [&](auto rows, auto* inputs, auto* sums) {
        multiply_tile<kFormat, rows()>(task, inputs, prefetcher, sums);
      });
}

// A row or two of FP8 would wait for each sum's last addition, and not for memory. Two panels at
// once have twice the sums.
template <Format kFormat, int kRows>
RELIGHT_INLINE void multiply_both(const PanelTask (&tasks)[2]) {
  const auto* inputs = reinterpret_cast<const InputBlock<kFormat>*>(tasks[0].inputs);
  const PanelShape shape = tasks[0].shape;
  const std::byte* const panels[2] = {tasks[0].panel, tasks[1].panel};
  Tile<kFormat, kRows> tiles[2];
  size_t offset = 0;
  for (int block = 0, left_in_group = 0; block < shape.blocks; ++block, inputs += kRows) {
    if (left_in_group-- == 0) {
      RELIGHT_UNROLL
      for (int i = 0; i < 2; ++i) {
        __builtin_prefetch(panels[i] + offset + kStreamDistance);
        __builtin_prefetch(panels[i] + offset + kStreamDistance + kCacheLine);
        tiles[i].for_each([&](Vec& sum, int, int vector) {
          sum *= load(panels[i] + offset + vector * sizeof(Vec));
        });
      }
      offset += shape.header_bytes;
      left_in_group = shape.blocks_per_group - 1;
    }
    for (int k = 0; k < kBlockDepth; k += 2, offset += 2 * kPanelWidth) {
      RELIGHT_UNROLL
      for (int i = 0; i < 2; ++i) {
        __builtin_prefetch(panels[i] + offset + kStreamDistance);
        tiles[i].step(panels[i] + offset, &inputs->values[k], sizeof *inputs);
        tiles[i].step(panels[i] + offset + kPanelWidth, &inputs->values[k + 1], sizeof *inputs);
      }
    }
  }
  RELIGHT_UNROLL
  for (int i = 0; i < 2; ++i) {
    alignas(kCacheLine) PanelSums sums[kRows];
    tiles[i].for_each(
        [&](Vec sum, int row, int vector) { store(&sums[row][vector * kLanes], sum); });
    write_outputs(tasks[i], sums, 0, kRows);
  }
}

template <Format kFormat>
void multiply_pair(const PanelTask (&tasks)[2]) {
  static_assert(kFormat == Format::kFp8);
  if (tasks[0].tiles.total == 1) return multiply_both<kFormat, 1>(tasks);
  multiply_both<kFormat, kMostPairedRows>(tasks);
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
  if constexpr (kFormat == Format::kFp8 && kLanes == 16)
    kernels.multiply_pair = multiply_pair<kFormat>;
  if constexpr (is_replaced(kFormat)) kernels.to_fixed_point = to_fixed_point<kFormat>;
  return kernels;
}

}  // namespace

void add_matmul_kernels(Kernels& kernels) {
  kernels.matmul = {matmul_kernels<Format::kF32>(), matmul_kernels<Format::kF16>(),
                    matmul_kernels<Format::kBF16>(), matmul_kernels<Format::kFp8>(),
                    matmul_kernels<Format::kFixed16>()};
  add_integer_matmul_kernels(kernels);
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
