#include "common/base/tensors/small_floats.h"
#include "worker/backend/gpu/cuda/kernels/products/rounding.h"
#include "worker/backend/gpu/cuda/kernels/values.cuh"

namespace relight::backend::cuda {
namespace {

__device__ __forceinline__ float largest_of(const Run& run) {
  float largest = 0;
#pragma unroll
  for (int i = 0; i < kRun; ++i) largest = fmaxf(largest, fabsf(run[i]));
  return largest;
}

__device__ __forceinline__ float scale_for(float largest) {
  return largest > 0 ? largest / kFp8Max : 1;
}

__device__ __forceinline__ void store_rounded(const Rows& out, int row, int column, const Run& run,
                                              float scale) {
  uint32_t words[2] = {};
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    words[i / 4] |= uint32_t{round_to_fp8(run[i] / scale)} << (i % 4 * 8);
  }
  *reinterpret_cast<uint2*>(static_cast<uint8_t*>(out.data) + row * out.stride + column) = {
      words[0], words[1]};
}

// A block for each row.
__global__ __launch_bounds__(kMaxThreads) void round_rows_kernel(Rows out, float* scales, Rows in) {
  const int row = blockIdx.x;
  const int first = thread_index() * kRun;
  const int stride = thread_count() * kRun;
  float largest = 0;
  for (int column = first; column < in.width; column += stride) {
    largest = fmaxf(largest, largest_of(load_run(in, row, column)));
  }
  const float scale = scale_for(block_reduce(largest, Max{}, shared_memory<float[kWarp]>()));
  if (thread_index() == 0) scales[row] = scale;
  for (int column = first; column < in.width; column += stride) {
    store_rounded(out, row, column, load_run(in, row, column), scale);
  }
}

// Half a warp for each block of each row.
__global__ void round_blocks_kernel(Rows out, float* scales, Rows in, int count) {
  const int row = blockIdx.x;
  const int column = run_column();
  const Run run = row < count && column < in.width ? load_run(in, row, column) : Run{};
  float largest = largest_of(run);
#pragma unroll
  for (int distance = 1; distance < kFp8Block / kRun; distance *= 2) {
    largest = fmaxf(largest, __shfl_xor_sync(kAllLanes, largest, distance));
  }
  if (column >= in.width) return;
  const float scale = scale_for(largest);
  if (column % kFp8Block == 0) scales[column / kFp8Block * gridDim.x + row] = scale;
  store_rounded(out, row, column, run, scale);
}

}  // namespace

void round_rows(Rows out, float* scales, Rows in, int32_t count, cudaStream_t stream) {
  const Grid grid{dim3(count), threads_for(ceil_div(in.width, kRun)), sizeof(float[kWarp])};
  launch(round_rows_kernel, grid, stream, out, scales, in);
}

void round_blocks(Rows out, float* scales, Rows in, int32_t count, int32_t padded_count,
                  cudaStream_t stream) {
  launch(round_blocks_kernel, grid_of_runs(padded_count, in.width), stream, out, scales, in, count);
}

}  // namespace relight::backend::cuda
