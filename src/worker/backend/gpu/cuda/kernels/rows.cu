#include "worker/backend/gpu/cuda/kernels/rows.h"
#include "worker/backend/gpu/cuda/kernels/values.cuh"

namespace relight::backend::cuda {
namespace {

using ReduceScratch = float[kWarp];

// A block for each row. A thread keeps to the same columns throughout, so it rereads only what it
// wrote itself.
Grid grid_of_rows(int32_t count, int32_t width) {
  return {.blocks = dim3(count),
          .threads = threads_for(ceil_div(width, kRun)),
          .shared_bytes = sizeof(ReduceScratch)};
}

template <typename Visit>
__device__ __forceinline__ void for_each_run(int width, Visit visit) {
  for (int column = thread_index() * kRun; column < width; column += thread_count() * kRun) {
    visit(column);
  }
}

// Combines term(x) over the block's row, starting from zero.
template <typename Combine, typename Term>
__device__ __forceinline__ float reduce_row(const Rows& rows, Combine combine, Term term) {
  float result = 0;
  for_each_run(rows.width, [&](int column) {
    const Run run = load_run(rows, blockIdx.x, column);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (column + i < rows.width) result = combine(result, term(run[i]));
    }
  });
  return block_reduce(result, combine, shared_memory<ReduceScratch>());
}

__global__ __launch_bounds__(kMaxThreads) void normalize_kernel(Rows out, Rows hidden,
                                                                Rows residual, Norm norm, Join join,
                                                                AdaptedNorm adapted) {
  const int row = blockIdx.x;
  const auto adapt = [&](Vector& vector, const float* const* table) {
    if (table == nullptr || adapted.adapters[row] < 0) return;
    if (const float* values = table[adapted.adapters[row]]) vector.data = values;
  };
  adapt(norm.scale, adapted.scales);
  adapt(norm.bias, adapted.biases);
  const int width = hidden.width;
  if (residual.data != nullptr) {
    for_each_run(width, [&](int column) {
      const Run branch = load_run(hidden, row, column);
      Run sum = load_run(residual, row, column);
#pragma unroll
      for (int i = 0; i < kRun; ++i)
        sum[i] = (sum[i] + branch[i] * join.branch_scale) * join.sum_scale;
      store_run(residual, row, column, sum);
    });
  }
  const Rows source = residual.data != nullptr ? residual : hidden;
  const float mean =
      norm.subtract_mean ? reduce_row(source, Sum{}, [](float x) { return x; }) / width : 0;
  const float squares = reduce_row(source, Sum{}, [&](float x) { return (x - mean) * (x - mean); });
  const float factor = 1 / sqrtf(squares / width + norm.epsilon);
  for_each_run(width, [&](int column) {
    Run run = load_run(source, row, column);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      if (column + i >= width) continue;
      run[i] = (run[i] - mean) * factor;
      if (norm.scale.data != nullptr) run[i] *= norm.scale.data[column + i];
      if (norm.bias.data != nullptr) run[i] += norm.bias.data[column + i];
    }
    store_run(out, row, column, run);
    if (join.normalize_residual) store_run(residual, row, column, run);
  });
}

__global__ void combine_kernel(Rows out, Rows in, bool multiplies, float scale) {
  const int column = run_column();
  if (column >= out.width) return;
  Run run = load_run(out, blockIdx.x, column);
  const Run other = load_run(in, blockIdx.x, column);
#pragma unroll
  for (int i = 0; i < kRun; ++i)
    run[i] = multiplies ? run[i] * other[i] : (run[i] + other[i]) * scale;
  store_run(out, blockIdx.x, column, run);
}

__global__ void copy_tails_kernel(Rows out, Rows in, int size) {
  for (int i = thread_index(); i < size; i += thread_count()) {
    store_bits(out, blockIdx.x, out.width - size + i,
               load_bits(in, blockIdx.x, in.width - size + i));
  }
}

// The comparisons let a NaN through.
__device__ __forceinline__ float at_most(float x, float limit) { return x > limit ? limit : x; }

__global__ void clamp_kernel(Rows out, Rows in, float least, float most) {
  const int column = run_column();
  if (column >= in.width) return;
  Run run = load_run(in, blockIdx.x, column);
#pragma unroll
  for (int i = 0; i < kRun; ++i) run[i] = -at_most(-at_most(run[i], most), -least);
  store_run(out, blockIdx.x, column, run);
}

__device__ __forceinline__ float activate(Activation activation, float x) {
  constexpr float kSqrtHalf = 0.70710678F;
  constexpr float kSqrtTwoOverPi = 0.79788456F;
  switch (activation.kind) {
    case Activation::kSilu:
      return x / (1 + expf(-x));
    case Activation::kGelu:
      return 0.5F * x * (1 + erff(x * kSqrtHalf));
    case Activation::kGeluTanh:
      return 0.5F * x * (1 + tanhf(kSqrtTwoOverPi * (x + 0.044715F * x * x * x)));
    case Activation::kReluSquared:
      return x < 0 ? 0 : x * x;
    case Activation::kSigmoid:
      return 1 / (1 + expf(-x));
    case Activation::kClampedSwiglu:
      x = at_most(x, activation.limit);
      return x / (1 + expf(-activation.slope * x));
    case Activation::kNone:
      break;
  }
  return x;
}

__device__ __forceinline__ float gated_part(Activation activation, float up) {
  if (activation.kind != Activation::kClampedSwiglu) return up;
  return 1 - at_most(-at_most(up, activation.limit), activation.limit);
}

__device__ __forceinline__ Run load_scaled(const Epilogue& epilogue, int row, int column) {
  Run run = load_run(epilogue.in, row, column);
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (column + i >= epilogue.in.width) continue;
    if (epilogue.row_scales != nullptr) {
      run[i] *= epilogue.row_scales[row] * epilogue.column_scales[column + i];
    }
    if (epilogue.bias != nullptr) run[i] += epilogue.bias[column + i];
  }
  return run;
}

__global__ void epilogue_kernel(Epilogue epilogue) {
  const int row = blockIdx.x;
  const int column = run_column();
  if (column >= epilogue.out.width) return;
  Run run = load_scaled(epilogue, row, column);
#pragma unroll
  for (int i = 0; i < kRun; ++i) run[i] = activate(epilogue.activation, run[i]);
  if (epilogue.gated) {
    const Run up = load_scaled(epilogue, row, epilogue.out.width + column);
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] *= gated_part(epilogue.activation, up[i]);
  }
  store_run(epilogue.out, row, column, run);
}

__global__ void pool_kernel(Rows out, Rows hidden, const PooledSpan* spans, Pooling pooling) {
  const int column = run_column();
  if (column >= hidden.width) return;
  PooledSpan span = spans[blockIdx.x];
  if (pooling == Pooling::kLast) span.first_row += span.count - 1;
  if (pooling != Pooling::kMean) span.count = 1;
  Run mean = {};
  for (int row = span.first_row; row < span.first_row + span.count; ++row) {
    const Run run = load_run(hidden, row, column);
#pragma unroll
    for (int i = 0; i < kRun; ++i) mean[i] += run[i];
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) mean[i] /= span.count;
  store_run(out, blockIdx.x, column, mean);
}

__global__ void pick_kernel(Rows out, Rows in, const int32_t* picks) {
  const int column = run_column();
  if (column >= in.width) return;
  store_run(out, blockIdx.x, column, load_run(in, picks[blockIdx.x], column));
}

}  // namespace

void normalize(Rows out, Rows in, Rows residual, const Norm& norm, Join join, int32_t count,
               cudaStream_t stream, AdaptedNorm adapted) {
  launch(normalize_kernel, grid_of_rows(count, in.width), stream, out, in, residual, norm, join,
         adapted);
}

void add_rows(Rows sum, Rows term, float scale, int32_t count, cudaStream_t stream) {
  launch(combine_kernel, grid_of_runs(count, sum.width), stream, sum, term, false, scale);
}

void multiply_rows(Rows product, Rows factor, int32_t count, cudaStream_t stream) {
  launch(combine_kernel, grid_of_runs(count, product.width), stream, product, factor, true, 1);
}

void clamp_rows(Rows out, Rows in, float least, float most, int32_t count, cudaStream_t stream) {
  launch(clamp_kernel, grid_of_runs(count, in.width), stream, out, in, least, most);
}

void copy_tails(Rows out, Rows in, int32_t size, int32_t count, cudaStream_t stream) {
  launch(copy_tails_kernel, {dim3(count)}, stream, out, in, size);
}

void apply_epilogue(const Epilogue& epilogue, int32_t count, cudaStream_t stream) {
  launch(epilogue_kernel, grid_of_runs(count, epilogue.out.width), stream, epilogue);
}

void pool_rows(Rows out, Rows hidden, const PooledSpan* spans, int32_t count, Pooling pooling,
               cudaStream_t stream) {
  launch(pool_kernel, grid_of_runs(count, hidden.width), stream, out, hidden, spans, pooling);
}

void pick_rows(Rows out, Rows in, const int32_t* picks, int32_t count, cudaStream_t stream) {
  launch(pick_kernel, grid_of_runs(count, in.width), stream, out, in, picks);
}

}  // namespace relight::backend::cuda
