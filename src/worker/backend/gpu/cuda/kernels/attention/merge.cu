#include "worker/backend/gpu/cuda/kernels/attention/merge.h"
#include "worker/backend/gpu/cuda/kernels/values.cuh"

namespace relight::backend::cuda {
namespace {

constexpr int kMergingWarps = 4;

struct ChunkRange {
  int first = 0;
  int end = 0;
};

// Those that hold a key which the row sees. The others may not have been written.
__device__ __forceinline__ ChunkRange chunks_seen(const FlashInferCall& call, int row) {
  const int size = *call.partial.chunk_keys;
  const int keys = call.layer.positions[row] + 1;
  const int passed = call.layer.window > 0 ? max(keys - call.layer.window, 0) : 0;
  const int start = call.partial.starts[row];
  if (call.tiling == Tiling::kDecode) return {start, start + ceil_div(keys - passed, size)};
  return {start + passed / size, start + ceil_div(keys, size)};
}

// A warp for each head of each row. A team of its lanes covers a head with a run each, and the
// teams take the chunks in turn, so that many loads are in flight when one row has many chunks.
__global__ void merge_kernel(FlashInferCall call, const int32_t* rows) {
  constexpr float kLog2OfE = 1.44269504F;
  const PagedLayer& layer = call.layer;
  const int row = rows[blockIdx.x];
  const int head = blockIdx.y * kMergingWarps + warp_index();
  if (row < 0 || head >= layer.heads) return;
  const auto [first, end] = chunks_seen(call, row);
  const float* log_sums = call.partial.log_sums + head;

  float largest = -INFINITY;
  for (int chunk = first + lane_index(); chunk < end; chunk += kWarp) {
    largest = fmaxf(largest, log_sums[int64_t{chunk} * layer.heads]);
  }
  largest = warp_reduce(largest, Max{});

  const DType type = layer.is_bf16 ? DType::kBF16 : DType::kF16;
  const int team_size = layer.head_size / kRun;
  const int run = lane_index() % team_size;
  const uint4* runs = static_cast<const uint4*>(call.partial.outputs) + run;
  float total = 0;
  Run sum = {};
#pragma unroll 4
  for (int chunk = first + lane_index() / team_size; chunk < end; chunk += kWarp / team_size) {
    const float weight = exp2f(log_sums[int64_t{chunk} * layer.heads] - largest);
    const Run part = decode_run(type, runs[(int64_t{chunk} * layer.heads + head) * team_size]);
    total += weight;
#pragma unroll
    for (int i = 0; i < kRun; ++i) sum[i] = fmaf(weight, part[i], sum[i]);
  }
  for (int distance = team_size; distance < kWarp; distance *= 2) {
    total += __shfl_xor_sync(kAllLanes, total, distance);
#pragma unroll
    for (int i = 0; i < kRun; ++i) sum[i] += __shfl_xor_sync(kAllLanes, sum[i], distance);
  }
  if (lane_index() >= team_size) return;

  if (layer.sinks != nullptr) total += exp2f(layer.sinks[head] * kLog2OfE - largest);
#pragma unroll
  for (int i = 0; i < kRun; ++i) sum[i] /= total;
  store_run({layer.out, type, layer.head_size, layer.head_size}, int64_t{row} * layer.heads + head,
            run * kRun, sum);
}

__global__ void add_parts_kernel(Rows out, Rows parts, int count) {
  const int column = run_column();
  if (column >= out.width) return;
  Run sum = {};
  for (int part = 0; part < count; ++part) {
    const Run run = load_run(parts, part, column);
#pragma unroll
    for (int i = 0; i < kRun; ++i) sum[i] += run[i];
  }
  store_run(out, 0, column, sum);
}

}  // namespace

void merge_chunks(const FlashInferCall& call, const int32_t* rows, int32_t count,
                  cudaStream_t stream) {
  const dim3 blocks(count, ceil_div(call.layer.heads, kMergingWarps));
  launch(merge_kernel, {blocks, kMergingWarps * kWarp}, stream, call, rows);
}

void add_parts(Rows out, Rows parts, int32_t count, cudaStream_t stream) {
  launch(add_parts_kernel, grid_of_runs(1, out.width), stream, out, parts, count);
}

}  // namespace relight::backend::cuda
