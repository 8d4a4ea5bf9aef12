#include "worker/backend/gpu/cuda/kernels/lookup.h"
#include "worker/backend/gpu/cuda/kernels/values.cuh"

namespace relight::backend::cuda {
namespace {

__device__ __forceinline__ Run load_codes(const Matrix& matrix, const std::byte* row, int column) {
  Run run;
  if (matrix.encoding == Encoding::kInt4 || matrix.block_scales != nullptr) {
    const int step = column / kStepColumns;
    const int chunk = column % kStepColumns / 32;
    const int part = column % 32 / kRun;
    const uint32_t word = reinterpret_cast<const uint32_t*>(row)[step * 16 + part * 4 + chunk];
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const uint32_t code = word >> (i / 2 * 4 + i % 2 * 16) & 0xf;
      run[i] = matrix.encoding == Encoding::kInt4 ? code : fp4_value(code);
    }
    return run;
  }
  const uint2 words = *reinterpret_cast<const uint2*>(row + column);
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    const uint8_t code = (i < 4 ? words.x : words.y) >> (i % 4 * 8);
    run[i] = matrix.encoding == Encoding::kFp8 ? fp8_value(code) : code;
  }
  return run;
}

__device__ __forceinline__ Run load_weights(const Matrix& matrix, int row, int column) {
  const std::byte* values = matrix.values + row * matrix.row_bytes;
  if (matrix.encoding == Encoding::kFloat) {
    return load_run({const_cast<std::byte*>(values), matrix.type, matrix.columns}, 0, column);
  }
  const int64_t group = int64_t{column / matrix.group_size} * matrix.rows + row;
  float zero = matrix.encoding == Encoding::kInt4   ? 8
               : matrix.encoding == Encoding::kInt8 ? 128
                                                    : 0;
  if (matrix.zeros != nullptr) zero = matrix.zeros[group];
  float scale = matrix.scales[group];
  if (matrix.encoding == Encoding::kMxfp4) {
    scale *= e8m0_value(matrix.block_scales[int64_t{column / 32} * matrix.rows + row]);
  } else if (matrix.encoding == Encoding::kNvfp4) {
    scale *= fp8_value(matrix.block_scales[int64_t{column / 16} * matrix.rows + row]);
  }
  Run run = load_codes(matrix, values, column);
#pragma unroll
  for (int i = 0; i < kRun; ++i) run[i] = (run[i] - zero) * scale;
  return run;
}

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

__global__ void expand_kernel(Rows out, Matrix matrix, int32_t first_row) {
  const int column = run_column();
  if (column >= matrix.columns) return;
  store_run(out, blockIdx.x, column, load_weights(matrix, first_row + blockIdx.x, column));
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

void expand_matrix(Rows out, const Matrix& matrix, int32_t first_row, int32_t count,
                   cudaStream_t stream) {
  launch(expand_kernel, grid_of_runs(count, matrix.columns), stream, out, matrix, first_row);
}

}  // namespace relight::backend::cuda
