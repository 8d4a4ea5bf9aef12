#include "worker/backend/gpu/cuda/kernels/products/staging.h"
#include "worker/backend/gpu/cuda/kernels/products/weights.cuh"

namespace relight::backend::cuda {
namespace {

__global__ void expand_kernel(Rows out, Matrix matrix, int32_t first_row) {
  const int column = run_column();
  if (column >= matrix.columns) return;
  store_run(out, blockIdx.x, column, load_weights(matrix, first_row + blockIdx.x, column));
}

// A thread for each word of codes: see plan/packing.h.
__global__ void order_as_codes_kernel(Rows out, Rows in) {
  const int column = run_column();
  if (column >= in.width) return;
  const int word = column % kStepColumns / kRun;
  const int source = column / kStepColumns * kStepColumns + word % 4 * 32 + word / 4 * kRun;
  const Run run = load_run(in, blockIdx.x, source);
  store_run(out, blockIdx.x, column,
            {{run[0], run[2], run[4], run[6], run[1], run[3], run[5], run[7]}});
}

__global__ void find_offsets_kernel(float* offsets, Matrix matrix, int count) {
  const int index = blockIdx.x * thread_count() + thread_index();
  if (index >= count) return;
  const float zero = matrix.zeros != nullptr ? matrix.zeros[index] : 8;
  offsets[index] = -zero * matrix.scales[index];
}

// One block. An expert's tiles are neighbours, and the empty ones come last.
__global__ __launch_bounds__(kMaxThreads) void find_groups_kernel(hopper::RowGroup* groups,
                                                                  int experts, Grouping grouping,
                                                                  ExpertSlab slab) {
  for (int expert = thread_index(); expert < experts; expert += thread_count()) {
    const Matrix& matrix = grouping.matrices[expert];
    hopper::Strided weights{const_cast<std::byte*>(matrix.values), matrix.row_bytes / 2};
    if (slab.rows.data != nullptr) {
      const int64_t first_row = int64_t{expert % slab.experts} * slab.matrix_rows;
      weights = {static_cast<uint16_t*>(slab.rows.data) + first_row * slab.rows.stride,
                 slab.rows.stride};
    }
    groups[expert] = {.weights = weights};
  }
  __syncthreads();
  for (int i = thread_index(); i < grouping.tile_count; i += thread_count()) {
    const Tile tile = grouping.tiles[i];
    if (tile.count == 0) continue;
    const auto is_alike = [&](int other) {
      return other >= 0 && other < grouping.tile_count && grouping.tiles[other].count > 0 &&
             grouping.tiles[other].matrix == tile.matrix;
    };
    if (!is_alike(i - 1)) groups[tile.matrix].first = tile.first;
    if (!is_alike(i + 1)) groups[tile.matrix].end = tile.first + tile.count;
  }
}

constexpr int kExpandedRows = 8;  // For each block, so that few blocks start only to return.

__global__ void expand_experts_kernel(ExpertSlab slab, const Matrix* matrices,
                                      const hopper::RowGroup* groups) {
  const hopper::RowGroup group = groups[blockIdx.z];
  const int column = run_column();
  if (group.first == group.end || column >= slab.rows.width) return;
  const Matrix matrix = matrices[blockIdx.z];
  slab.rows.data = group.weights.data;
  const int first = blockIdx.x * kExpandedRows;
  for (int row = first; row < min(first + kExpandedRows, matrix.rows); ++row) {
    store_run(slab.rows, row, column, load_weights(matrix, row, column));
  }
}

// A block for each tile, and each part of the width.
__global__ void move_members_kernel(Rows out, Rows in, Grouping grouping, Move move) {
  const Tile tile = grouping.tiles[blockIdx.x];
  const int column = run_column();
  if (tile.count == 0 || column >= out.width) return;
  const float* bias = move == Move::kSort ? nullptr : grouping.matrices[tile.matrix].bias;
  const Run added = bias == nullptr
                        ? Run{}
                        : load_run({const_cast<float*>(bias), DType::kF32, out.width}, 0, column);
  for (int sorted = tile.first; sorted < tile.first + tile.count; ++sorted) {
    const int member = grouping.members[sorted];
    Run run =
        load_run(in, move == Move::kSort ? member / grouping.members_per_input : sorted, column);
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] += added[i];
    store_run(out, move == Move::kUnsort ? member : sorted, column, run);
  }
}

}  // namespace

void expand_matrix(Rows out, const Matrix& matrix, int32_t first_row, int32_t count,
                   cudaStream_t stream) {
  launch(expand_kernel, grid_of_runs(count, matrix.columns), stream, out, matrix, first_row);
}

void order_as_codes(Rows out, Rows in, int32_t count, cudaStream_t stream) {
  launch(order_as_codes_kernel, grid_of_runs(count, in.width), stream, out, in);
}

void find_offsets(float* offsets, const Matrix& matrix, cudaStream_t stream) {
  constexpr int kThreads = 256;
  const int count = ceil_div(matrix.columns, matrix.group_size) * matrix.rows;
  launch(find_offsets_kernel, {dim3(ceil_div(count, kThreads)), kThreads}, stream, offsets, matrix,
         count);
}

void find_groups(hopper::RowGroup* groups, int32_t experts, const Grouping& grouping,
                 const ExpertSlab& slab, cudaStream_t stream) {
  launch(find_groups_kernel, {dim3(1), threads_for(grouping.tile_count)}, stream, groups, experts,
         grouping, slab);
}

void expand_experts(const ExpertSlab& slab, const Matrix* matrices, const hopper::RowGroup* groups,
                    int32_t count, cudaStream_t stream) {
  Grid grid = grid_of_runs(ceil_div(slab.matrix_rows, kExpandedRows), slab.rows.width);
  grid.blocks.z = count;
  launch(expand_experts_kernel, grid, stream, slab, matrices, groups);
}

void move_members(Rows out, Rows in, const Grouping& grouping, Move move, cudaStream_t stream) {
  launch(move_members_kernel, grid_of_runs(grouping.tile_count, out.width), stream, out, in,
         grouping, move);
}

}  // namespace relight::backend::cuda
