#include "worker/backend/gpu/cuda/kernels/routing.h"
#include "worker/backend/gpu/cuda/kernels/values.cuh"

namespace relight::backend::cuda {
namespace {

struct RouteScratch {
  float standings[kMaxExperts];
  float of_groups[kMaxExperts];
};

// The `nth` highest entry, counting from 1. Every lane of the warp gets it.
__device__ __forceinline__ Ranked nth_highest(const float* values, int count, int nth) {
  Ranked bound = ~Ranked{0};
  for (int round = 0; round < nth; ++round) {
    Ranked best = 0;
    for (int i = lane_index(); i < count; i += kWarp) {
      const Ranked entry = ranked(values[i], i);
      if ((round == 0 || entry < bound) && entry > best) best = entry;
    }
    bound = warp_reduce(best, Max{});
  }
  return bound;
}

__device__ __forceinline__ void rule_out_groups(RouteScratch& scratch, int experts,
                                                const Router& router) {
  const int size = experts / router.groups;
  for (int group = lane_index(); group < router.groups; group += kWarp) {
    float best = -INFINITY;
    float second = -INFINITY;
    for (int i = group * size; i < (group + 1) * size; ++i) {
      second = fmaxf(second, fminf(best, scratch.standings[i]));
      best = fmaxf(best, scratch.standings[i]);
    }
    scratch.of_groups[group] = best + second;
  }
  __syncwarp();
  const Ranked cut = nth_highest(scratch.of_groups, router.groups, router.top_groups);
  for (int i = lane_index(); i < experts; i += kWarp) {
    if (ranked(scratch.of_groups[i / size], i / size) < cut) scratch.standings[i] = -INFINITY;
  }
}

// A warp for each row.
__global__ void route_kernel(Routing routing) {
  auto& scratch = shared_memory<RouteScratch>();
  const int row = blockIdx.x;
  const Rows& logits = routing.logits;
  const Router& router = routing.router;
  const int count = logits.width;
  const bool softmax = router.scoring == Scoring::kSoftmax;

  for (int i = lane_index(); i < count; i += kWarp) scratch.standings[i] = load(logits, row, i);
  const float largest = ranked_value(nth_highest(scratch.standings, count, 1));
  // An expert's score is this over `total`.
  const auto score = [&](int expert) {
    const float logit = load(logits, row, expert);
    return softmax ? expf(logit - largest) : 1 / (1 + expf(-logit));
  };
  const auto sum_from = [&](Ranked least) {
    float sum = 0;
    for (int i = lane_index(); i < count; i += kWarp) {
      if (ranked(scratch.standings[i], i) >= least) sum += score(i);
    }
    return warp_reduce(sum, Sum{});
  };
  float total = softmax ? sum_from(0) : 1;

  const float* bias = router.choice_bias.data;
  for (int i = lane_index(); i < count; i += kWarp) {
    scratch.standings[i] = score(i) + (bias != nullptr ? bias[i] * total : 0);
  }
  __syncwarp();
  if (router.top_groups < router.groups) rule_out_groups(scratch, count, router);
  const Ranked cut = nth_highest(scratch.standings, count, router.top_k);
  if (router.renormalize) total = sum_from(cut) + router.epsilon * total;

  int next = row * router.top_k;
  for (int first = 0; first < count; first += kWarp) {
    const int expert = first + lane_index();
    const bool chosen = expert < count && ranked(scratch.standings[expert], expert) >= cut;
    const unsigned choosers = __ballot_sync(kAllLanes, chosen);
    if (chosen) {
      const int assignment = next + __popc(choosers & ((1U << lane_index()) - 1));
      const float* scales = router.expert_scales.data;
      routing.experts[assignment] = expert;
      routing.weights[assignment] =
          score(expert) / total * router.scale * (scales != nullptr ? scales[expert] : 1);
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
  const int assignments =
      min(*out.live_count - out.first_row, routing.count) * routing.router.top_k;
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

// A block for each tile of each head.
__global__ void group_by_head_kernel(ExpertTiles out, int heads, int count) {
  const int head = blockIdx.y;
  const int first_row = blockIdx.x * out.tile_size;
  const Tile tile{head, head * count + first_row, min(out.tile_size, count - first_row)};
  if (thread_index() == 0) out.tiles[blockIdx.x * heads + head] = tile;
  for (int i = thread_index(); i < tile.count; i += thread_count()) {
    out.members[tile.first + i] = (first_row + i) * heads + head;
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
  for (int i = row * routing.router.top_k; i < (row + 1) * routing.router.top_k; ++i) {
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
  launch(route_kernel, {dim3(routing.count), kWarp, sizeof(RouteScratch)}, stream, routing);
}

void group_by_expert(const ExpertTiles& out, const Routing& routing, cudaStream_t stream) {
  const Grid grid{dim3(1), threads_for(routing.count * routing.router.top_k), sizeof(GroupScratch)};
  launch(group_kernel, grid, stream, out, routing);
}

void group_by_head(const ExpertTiles& out, int32_t heads, int32_t count, cudaStream_t stream) {
  launch(group_by_head_kernel, {dim3(out.tile_count / heads, heads)}, stream, out, heads, count);
}

void mix_experts(const Mixture& mixture, const Routing& routing, cudaStream_t stream) {
  launch(mix_kernel, grid_of_runs(routing.count, mixture.out.width), stream, mixture, routing);
}

}  // namespace relight::backend::cuda
