#include "worker/backend/gpu/cuda/kernels/routing.h"
#include "worker/backend/gpu/cuda/kernels/values.cuh"

namespace relight::backend::cuda {
namespace {

// The highest entry of the row that is below `bound`.
__device__ __forceinline__ Ranked highest_below(const Rows& logits, int row, Ranked bound) {
  Ranked best = 0;
  for (int expert = lane_index(); expert < logits.width; expert += kWarp) {
    const Ranked entry = ranked(load(logits, row, expert), expert);
    if (entry < bound && entry > best) best = entry;
  }
  return warp_reduce(best, Max{});
}

// A warp for each row.
__global__ void route_kernel(Routing routing) {
  const int row = blockIdx.x;
  const Rows& logits = routing.logits;
  Ranked cut = 0;
  for (int expert = lane_index(); expert < logits.width; expert += kWarp) {
    cut = Max{}(cut, ranked(load(logits, row, expert), expert));
  }
  cut = warp_reduce(cut, Max{});
  const float largest = ranked_value(cut);
  for (int i = 1; i < routing.top_k; ++i) cut = highest_below(logits, row, cut);

  float total = 0;
  for (int expert = lane_index(); expert < logits.width; expert += kWarp) {
    const float logit = load(logits, row, expert);
    if (!routing.renormalize || ranked(logit, expert) >= cut) total += expf(logit - largest);
  }
  total = warp_reduce(total, Sum{});

  int next = row * routing.top_k;
  for (int first = 0; first < logits.width; first += kWarp) {
    const int expert = first + lane_index();
    const float logit = expert < logits.width ? load(logits, row, expert) : 0;
    const bool chosen = expert < logits.width && ranked(logit, expert) >= cut;
    const unsigned choosers = __ballot_sync(kAllLanes, chosen);
    if (chosen) {
      const int assignment = next + __popc(choosers & ((1U << lane_index()) - 1));
      routing.experts[assignment] = expert;
      routing.weights[assignment] = expf(logit - largest) / total;
    }
    next += __popc(choosers);
  }
}

struct GroupScratch {
  int counts[kMaxExperts];
  int next_member[kMaxExperts];
  int first_tile[kMaxExperts];
};

// A counting sort in one block. An expert's members come in any order, which changes no sum.
__global__ __launch_bounds__(kMaxThreads) void group_kernel(ExpertTiles out, Routing routing) {
  auto& scratch = shared_memory<GroupScratch>();
  const int experts = routing.logits.width;
  const int assignments = min(*out.live_count - out.first_row, routing.count) * routing.top_k;
  for (int i = thread_index(); i < experts; i += thread_count()) scratch.counts[i] = 0;
  for (int i = thread_index(); i < out.tile_count; i += thread_count()) out.tiles[i] = {};
  __syncthreads();
  for (int i = thread_index(); i < assignments; i += thread_count()) {
    atomicAdd(&scratch.counts[routing.experts[i]], 1);
  }
  __syncthreads();
  if (thread_index() == 0) {
    for (int expert = 0, member = 0, tile = 0; expert < experts; ++expert) {
      scratch.next_member[expert] = member;
      scratch.first_tile[expert] = tile;
      member += scratch.counts[expert];
      tile += (scratch.counts[expert] + out.tile_size - 1) / out.tile_size;
    }
  }
  __syncthreads();
  for (int expert = thread_index(); expert < experts; expert += thread_count()) {
    Tile* tile = out.tiles + scratch.first_tile[expert];
    for (int done = 0; done < scratch.counts[expert]; done += out.tile_size) {
      *tile++ = {expert, scratch.next_member[expert] + done,
                 min(out.tile_size, scratch.counts[expert] - done)};
    }
  }
  __syncthreads();
  for (int i = thread_index(); i < assignments; i += thread_count()) {
    out.members[atomicAdd(&scratch.next_member[routing.experts[i]], 1)] = i;
  }
}

__device__ __forceinline__ void add_weighted(Run& sum, const Run& term, float weight) {
#pragma unroll
  for (int i = 0; i < kRun; ++i) sum[i] += term[i] * weight;
}

__global__ void mix_kernel(Mixture mixture, Routing routing) {
  const int row = blockIdx.x;
  const int column = run_column();
  if (column >= mixture.out.width) return;
  Run sum = {};
  for (int i = row * routing.top_k; i < (row + 1) * routing.top_k; ++i) {
    add_weighted(sum, load_run(mixture.assignments, i, column), routing.weights[i]);
  }
  if (mixture.shared.data != nullptr) {
    const bool gated = mixture.shared_gate.data != nullptr;
    add_weighted(sum, load_run(mixture.shared, row, column),
                 gated ? 1 / (1 + expf(-load(mixture.shared_gate, row, 0))) : 1);
  }
  store_run(mixture.out, row, column, sum);
}

}  // namespace

void route(const Routing& routing, cudaStream_t stream) {
  launch(route_kernel, {dim3(routing.count)}, stream, routing);
}

void group_by_expert(const ExpertTiles& out, const Routing& routing, cudaStream_t stream) {
  const Grid grid{dim3(1), threads_for(routing.count * routing.top_k), sizeof(GroupScratch)};
  launch(group_kernel, grid, stream, out, routing);
}

void mix_experts(const Mixture& mixture, const Routing& routing, cudaStream_t stream) {
  launch(mix_kernel, grid_of_runs(routing.count, mixture.out.width), stream, mixture, routing);
}

}  // namespace relight::backend::cuda
