#include "worker/backend/gpu/cuda/kernels/attention/attention.h"
#include "worker/backend/gpu/cuda/kernels/attention/kv.cuh"

namespace relight::backend::cuda {
namespace {

constexpr int kHeadsPerBlock = 4;
constexpr int kValuesPerLane = kMaxHeadSize / kWarp;

struct WarpScratch {
  float query[kMaxHeadSize];
  float weights[kWarp];
  int64_t value_rows[kWarp];
};

// A warp for each head of each row.
Grid grid_of_heads(int32_t count, int32_t heads, size_t shared_bytes) {
  return {dim3(count, ceil_div(heads, kHeadsPerBlock)), kHeadsPerBlock * kWarp, shared_bytes};
}

__device__ __forceinline__ int head_index() { return blockIdx.y * kHeadsPerBlock + warp_index(); }

// What the head's sink adds to a softmax's denominator, whose terms are relative to e^largest.
__device__ __forceinline__ float sink_weight(const Attention& attention, float largest) {
  const float* sinks = attention.sinks.data;
  return sinks != nullptr ? expf(sinks[head_index()] - largest) : 0;
}

// What one query sees: positions [first, end), each at some row of `keys` and of `values`.
struct Context {
  Rows keys;
  Rows values;
  int first = 0;
  int end = 0;
  int own = 0;  // The query's position, for a bias by distance.
  float key_scale = 1;
  float value_scale = 1;
};

// `distance` is from the query to the key.
__device__ __forceinline__ float bias_for(const Attention& attention, int distance) {
  const float* biases = attention.distance_bias.data;
  if (biases == nullptr) return 0;
  const int radius = attention.bias_radius();
  return biases[attention.bias_at(head_index()) + max(min(distance, radius), -radius)];
}

__device__ __forceinline__ float score(const float* query, const Context& context, int64_t key,
                                       const Attention& attention) {
  float dot = 0;
  for (int column = 0; column < attention.head_size; column += kRun) {
    const Run run = load_run(context.keys, key, column);
#pragma unroll
    for (int i = 0; i < kRun; ++i) dot += query[column + i] * run[i];
  }
  dot *= attention.scale * context.key_scale;
  return attention.softcap != 0 ? attention.softcap * tanhf(dot / attention.softcap) : dot;
}

// Softmax in one pass. Lanes take a tile's keys, and then the values' columns.
template <typename RowOf>
__device__ __forceinline__ void attend(const Rows& out, const Rows& qkv, const Attention& attention,
                                       const Context& context, RowOf row_of) {
  WarpScratch& scratch = shared_memory<WarpScratch[kHeadsPerBlock]>()[warp_index()];
  const int size = attention.value_size();
  const Rows query = head_at(qkv, attention.query_at(head_index()), attention.head_size);
  for (int i = lane_index(); i < round_up(query.width, kRun); i += kWarp) {
    scratch.query[i] = i < query.width ? load(query, blockIdx.x, i) : 0;
  }
  float largest = -INFINITY;
  float total = 0;
  float sums[kValuesPerLane] = {};
  for (int tile = context.first / kWarp * kWarp; tile < context.end; tile += kWarp) {
    __syncwarp();
    const int position = tile + lane_index();
    const bool seen = position >= context.first && position < context.end;
    const int64_t row = seen ? row_of(position) : 0;
    const float mine = seen ? score(scratch.query, context, row, attention) +
                                  bias_for(attention, position - context.own)
                            : -INFINITY;
    const float raised = fmaxf(largest, warp_reduce(mine, Max{}));
    const float decay = expf(largest - raised);
    largest = raised;
    scratch.weights[lane_index()] = expf(mine - largest);
    scratch.value_rows[lane_index()] = row;
    __syncwarp();
    total *= decay;
#pragma unroll
    for (float& sum : sums) sum *= decay;
    for (int i = max(context.first - tile, 0); i < min(context.end - tile, kWarp); ++i) {
      total += scratch.weights[i];
#pragma unroll
      for (int j = 0; j < kValuesPerLane; ++j) {
        const int column = j * kWarp + lane_index();
        if (column >= size) break;
        sums[j] += scratch.weights[i] * load(context.values, scratch.value_rows[i], column);
      }
    }
  }
  total += sink_weight(attention, largest);
#pragma unroll
  for (int j = 0; j < kValuesPerLane; ++j) {
    const int column = j * kWarp + lane_index();
    if (column >= size) break;
    store(head_at(out, head_index() * size, size), blockIdx.x, column,
          sums[j] / total * context.value_scale);
  }
}

// A long context keeps these kernels busy for longer than the front waits for a sign of life.
__device__ __forceinline__ void beat_now_and_then(const Heartbeat& heartbeat) {
  constexpr int kRowsForEachBeat = 64;
  if (threadIdx.x != 0 || blockIdx.x % kRowsForEachBeat != 0) return;
  *static_cast<volatile uint64_t*>(heartbeat.published) =
      atomicAdd(reinterpret_cast<unsigned long long*>(heartbeat.count), 1ULL) + 1;
}

__global__ void cache_kernel(Rows out, Rows qkv, Attention attention, KvLayer kv, StepRows step,
                             Heartbeat heartbeat, bool only_views) {
  beat_now_and_then(heartbeat);
  const int row = blockIdx.x;
  if (row >= *step.live_count || head_index() >= attention.heads) return;
  const int view_end = attention.sees_ahead ? step.view_ends[row] : 0;
  if (only_views && view_end == 0) return;
  const int kv_head = head_index() / (attention.heads / kv.heads);
  const int32_t* pages = step.pages + step.page_starts[row];
  Context context{vectors_of(kv), vectors_of(kv)};
  const int64_t keys_per_block = int64_t{kv.heads} * kv.block_size * kv.head_size;
  if (!kv.latent) {
    context.values.data =
        static_cast<std::byte*>(kv.values) + keys_per_block * (kv.type == DType::kFp8 ? 1 : 2);
  }
  context.end = step.positions[row] + 1;
  if (attention.window > 0) context.first = max(context.end - attention.window, 0);
  context.end = max(context.end, view_end);
  if (kv.type == DType::kFp8) {
    context.key_scale = attention.key_scale;
    context.value_scale = attention.value_scale;
  }
  attend(out, qkv, attention, context, [&](int position) {
    return vector_index(kv, pages[position / kv.block_size], kv_head, position % kv.block_size);
  });
}

__global__ void sequence_kernel(Rows out, Rows qkv, Attention attention, StepRows step,
                                Heartbeat heartbeat) {
  beat_now_and_then(heartbeat);
  const int row = blockIdx.x;
  if (row >= *step.live_count || head_index() >= attention.heads) return;
  const int kv_head = head_index() / (attention.heads / attention.kv_heads);
  const int own = step.positions[row];
  const int first_row = row - own;
  const int length = own + step.remaining[row];
  const int reach = attention.window > 0 ? attention.window : length;
  const Context context{.keys = head_at(qkv, attention.key_at(kv_head), attention.head_size),
                        .values = head_at(qkv, attention.value_at(kv_head), attention.head_size),
                        .first = max(own + 1 - reach, 0),
                        .end = min(own + reach, length),
                        .own = own};
  attend(out, qkv, attention, context, [&](int position) { return first_row + position; });
}

__global__ void gate_kernel(Rows out, Rows qkv, Attention attention) {
  if (head_index() >= attention.heads) return;
  const int size = attention.head_size;
  const Rows head = head_at(out, head_index() * size, size);
  const Rows gates = head_at(qkv, attention.gate_at(head_index()), size);
  for (int i = lane_index(); i < size; i += kWarp) {
    store(head, blockIdx.x, i, load(head, blockIdx.x, i) / (1 + expf(-load(gates, blockIdx.x, i))));
  }
}

}  // namespace

void attend_to_cache(Rows out, Rows qkv, const Attention& attention, const KvLayer& kv,
                     const StepRows& step, Heartbeat heartbeat, cudaStream_t stream,
                     bool only_views) {
  launch(cache_kernel,
         grid_of_heads(step.count, attention.heads, sizeof(WarpScratch[kHeadsPerBlock])), stream,
         out, qkv, attention, kv, step, heartbeat, only_views);
}

void attend_to_sequence(Rows out, Rows qkv, const Attention& attention, const StepRows& step,
                        Heartbeat heartbeat, cudaStream_t stream) {
  launch(sequence_kernel,
         grid_of_heads(step.count, attention.heads, sizeof(WarpScratch[kHeadsPerBlock])), stream,
         out, qkv, attention, step, heartbeat);
}

void gate_heads(Rows out, Rows qkv, const Attention& attention, int32_t count,
                cudaStream_t stream) {
  launch(gate_kernel, grid_of_heads(count, attention.heads, 0), stream, out, qkv, attention);
}

}  // namespace relight::backend::cuda
