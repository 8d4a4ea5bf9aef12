#pragma once

// What the products of floats and of integers share.

#include "worker/backend/cpu/kernels/kernels.h"
#include "worker/backend/cpu/kernels/products/outputs.h"
#include "worker/backend/cpu/kernels/simd/tile.h"

namespace relight::backend::cpu::RELIGHT_ISA {

inline constexpr size_t kStreamDistance = 2048;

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

// A single pass over a panel fetches just ahead of itself. Several share out the next panel, so
// that memory is busy for as long as the arithmetic is.
inline Prefetcher plan_prefetch(const PanelTask& task) {
  const size_t tiles = task.end_tile - task.first_tile;
  if (tiles == 1 && tile_vectors(task.tiles.size(task.first_tile)) * kLanes == kPanelWidth) {
    return {task.panel + kStreamDistance, kCacheLine};
  }
  return {task.next, (kCacheLine + tiles - 1) / tiles};
}

// Those of the tile that has these rows, from the task's first block.
template <typename Block>
RELIGHT_INLINE const Block* inputs_of(const PanelTask& task, int64_t first_row, int64_t rows) {
  const int64_t row_blocks = task.slice.first_block + task.shape.blocks + task.slice.blocks_after;
  return reinterpret_cast<const Block*>(task.inputs) + first_row * row_blocks +
         rows * task.slice.first_block;
}

// Calls multiply(rows, inputs, sums) for each tile, with its rows as a constant, and writes out
// the sums that are then whole.
template <typename Block, int kMostRows>
RELIGHT_INLINE void for_each_tile(const PanelTask& task, auto multiply) {
  alignas(kCacheLine) PanelSums own_sums[kMostRows];
  PanelSums* sums = task.slice.carried != nullptr ? task.slice.carried : own_sums;
  const bool ends = task.slice.blocks_after == 0;
  int64_t first_row = task.tiles.start(task.first_tile);
  for (int tile = task.first_tile; tile < task.end_tile; ++tile) {
    const auto rows = static_cast<int>(task.tiles.start(tile + 1) - first_row);
    const auto* inputs = inputs_of<Block>(task, first_row, rows);
    if (ends) prefetch_outputs(task, first_row, rows);
    with_rows<kMostRows>(rows, [&](auto count) { multiply(count, inputs, sums); });
    if (ends) write_outputs(task, sums, first_row, rows);
    if (sums != own_sums) sums += rows;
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
  constexpr int64_t kInputBytes = sizeof(typename Math::Input);
  return rounds * 6 * Sums::kWidth * 2 * (int64_t{sizeof(float)} / kInputBytes);
}

}  // namespace relight::backend::cpu::RELIGHT_ISA
