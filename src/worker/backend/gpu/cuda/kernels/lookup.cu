#include "worker/backend/gpu/cuda/kernels/lookup.h"
#include "worker/backend/gpu/cuda/kernels/products/weights.cuh"

namespace relight::backend::cuda {
namespace {

// Counting from this rank's first.
__device__ __forceinline__ int32_t token_of(const Embedding& embedding, const StepRows& step,
                                            int row) {
  const int32_t token = step.tokens[row];
  return (token < 0 ? embedding.last_tokens[~token] : token) - embedding.first_token;
}

// Zeros if the table has no such row.
__device__ __forceinline__ Run load_scaled(const Matrix& table, int row, int column, float scale) {
  if (row < 0 || row >= table.rows) return {};
  Run run = load_weights(table, row, column);
#pragma unroll
  for (int i = 0; i < kRun; ++i) run[i] *= scale;
  return run;
}

// The row that stands in for `token`, or -1.
__device__ __forceinline__ int find_replacement(const Matrix& replacement, int32_t token) {
  for (int low = 0, high = replacement.rows; low < high;) {
    const int middle = (low + high) / 2;
    if (replacement.output_order[middle] == token) return middle;
    if (replacement.output_order[middle] < token) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return -1;
}

__global__ void embed_kernel(Embedding embedding, StepRows step) {
  const int row = blockIdx.x;
  const int column = run_column();
  if (column >= embedding.table.columns) return;
  Matrix table = embedding.table;
  int32_t token = token_of(embedding, step, row);
  if (embedding.replacements != nullptr && step.adapters[row] >= 0) {
    const Matrix& replacement = embedding.replacements[step.adapters[row]];
    if (const int found = find_replacement(replacement, token); found >= 0) {
      table = replacement;
      token = found;
    }
  }
  store_run(embedding.residual, row, column, {});
  store_run(embedding.hidden, row, column, load_scaled(table, token, column, embedding.scale));
}

__global__ void embed_by_adapter_kernel(Rows low_rank, const Matrix* tables, Embedding embedding,
                                        StepRows step) {
  const int row = blockIdx.x;
  const int column = run_column();
  if (step.adapters[row] < 0 || column >= tables[step.adapters[row]].columns) return;
  store_run(low_rank, row, column,
            load_scaled(tables[step.adapters[row]], token_of(embedding, step, row), column,
                        embedding.scale));
}

__global__ void add_positions_kernel(Rows hidden, Matrix table, StepRows step) {
  const int row = blockIdx.x;
  const int column = run_column();
  if (column >= table.columns) return;
  const Run position = load_weights(table, step.positions[row], column);
  Run run = load_run(hidden, row, column);
#pragma unroll
  for (int i = 0; i < kRun; ++i) run[i] += position[i];
  store_run(hidden, row, column, run);
}

}  // namespace

void embed_tokens(const Embedding& embedding, const StepRows& step, cudaStream_t stream) {
  launch(embed_kernel, grid_of_runs(step.count, embedding.table.columns), stream, embedding, step);
}

void embed_by_adapter(Rows low_rank, const Matrix* tables, const Embedding& embedding,
                      const StepRows& step, cudaStream_t stream) {
  launch(embed_by_adapter_kernel, grid_of_runs(step.count, low_rank.width), stream, low_rank,
         tables, embedding, step);
}

void add_position_rows(Rows hidden, const Matrix& table, const StepRows& step,
                       cudaStream_t stream) {
  launch(add_positions_kernel, grid_of_runs(step.count, table.columns), stream, hidden, table,
         step);
}

}  // namespace relight::backend::cuda
