// A block takes one tile of one sequence's state through all of that sequence's rows: blockIdx.x is
// the sequence, and blockIdx.y the tile.

#include "worker/backend/gpu/cuda/kernels/recurrent/recurrent.h"
#include "worker/backend/gpu/cuda/kernels/recurrent/state.cuh"
#include "worker/backend/gpu/cuda/kernels/values.cuh"

namespace relight::backend::cuda {
namespace {

__device__ __forceinline__ float logistic(float x) { return 1 / (1 + expf(-x)); }

// Every thread of the block gives the sum of its own values' hashes.
__device__ __forceinline__ void seal_tile(const TileSave& save, uint32_t hashes,
                                          uint32_t (&scratch)[kWarp]) {
  hashes = block_reduce(hashes, Sum{}, scratch);
  if (thread_index() == 0) *save.checksum = hashes;
}

struct ConvolutionShared {
  uint32_t scratch[kWarp];
  float tail[Convolution::kMostTaps - 1][Convolution::kTileChannels];  // A column for each thread.
};

__global__ __launch_bounds__(Convolution::kTileChannels) void convolve_kernel(
    Rows out, Rows in, Convolution convolution, StateLayer layer, StepStates step) {
  const StateSpan span = step.spans[blockIdx.x];
  if (span.count == 0) return;
  auto& [scratch, tail] = shared_memory<ConvolutionShared>();
  const int me = thread_index();
  const int channels = convolution.channels;
  const int channel = blockIdx.y * Convolution::kTileChannels + me;
  const int kept = convolution.taps - 1;

  const float* source = source_tile(layer, step, span, blockIdx.y);
  for (int tap = 0; tap < kept; ++tap) {
    tail[tap][me] = source != nullptr ? source[tap * Convolution::kTileChannels + me] : 0;
  }
  int row = span.first_row;
  for (int i = 0; i < span.saves; ++i) {
    const TileSave save = tile_save(layer, step, span, i, blockIdx.y);
    for (; channel < channels && row < span.first_row + save.rows; ++row) {
      float newest = load(in, row, channel);
      if (convolution.gated) newest *= load(in, row, channels + channel);
      float sum = convolution.bias.data != nullptr ? convolution.bias.data[channel] : 0;
      for (int tap = 0; tap <= kept; ++tap) {
        const float input = tap < kept ? tail[tap][me] : newest;
        sum = fmaf(convolution.weights.data[tap * channels + channel], input, sum);
        if (tap > 0) tail[tap - 1][me] = input;
      }
      const float gate = convolution.gated ? load(in, row, 2 * channels + channel) : logistic(sum);
      store(out, row, channel, sum * gate);
    }
    uint32_t hashes = 0;
    for (int tap = 0; tap < kept; ++tap) {
      const int index = tap * Convolution::kTileChannels + me;
      save.values[index] = tail[tap][me];
      hashes += hash_state(index, tail[tap][me]);
    }
    seal_tile(save, hashes, scratch);
  }
}

// A tile is [kTileColumns, key_size]. Neighbouring lanes hold one of its columns in their
// registers, so a position needs a few shuffles and no barrier.
constexpr int kColumnLanes = 8;
constexpr int kLaneRuns = Recurrence::kLargestKey / kColumnLanes / kRun;
constexpr int kScanThreads = Recurrence::kTileColumns * kColumnLanes;

__device__ __forceinline__ float column_sum(float value) {
#pragma unroll
  for (int distance = kColumnLanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

// This lane's part of a vector of `key_size`. What lies past that is zeros.
struct LanePart {
  Run runs[kLaneRuns] = {};

  __device__ static int first_of(int run) {
    return (run * kColumnLanes + thread_index() % kColumnLanes) * kRun;
  }

  // Calls visit(run, i, the key that they stand for).
  template <typename Visit>
  __device__ __forceinline__ static void for_each(int key_size, Visit visit) {
#pragma unroll
    for (int run = 0; run < kLaneRuns; ++run) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (first_of(run) + i < key_size) visit(run, i, first_of(run) + i);
      }
    }
  }

  __device__ __forceinline__ static LanePart from(const Rows& rows, int row, int first, int size) {
    LanePart part;
#pragma unroll
    for (int run = 0; run < kLaneRuns; ++run) {
      if (first_of(run) < size) part.runs[run] = load_run(rows, row, first + first_of(run));
    }
    return part;
  }

  __device__ __forceinline__ float dot(const LanePart& other, int size) const {
    float sum = 0;
    for_each(size, [&](int run, int i, int) { sum = fmaf(runs[run][i], other.runs[run][i], sum); });
    return column_sum(sum);
  }
};

// Takes one column of one head through one position, and returns its output.
__device__ __forceinline__ float scan_position(LanePart& state, const Rows& qkv,
                                               const Rows& controls, int row, int head, float value,
                                               const Recurrence& recurrence) {
  const int size = recurrence.key_size;
  const LanePart query = LanePart::from(qkv, row, recurrence.query_at(head), size);
  const LanePart key = LanePart::from(qkv, row, recurrence.key_at(head), size);
  const int control = recurrence.first_control + head;
  const float a = load(controls, row, control) + recurrence.step_bias.data[head];
  const float step =
      fminf(fmaxf(a > 20 ? a : log1pf(expf(a)), recurrence.least_step), recurrence.most_step);
  const float decay = expf(-recurrence.rates.data[head] * step);

  const bool is_delta = recurrence.rule == Recurrence::kDelta;
  float written = step * value;
  if (is_delta) {
    const float to_unit = 1 / sqrtf(key.dot(key, size) + Recurrence::kLengthEpsilon);
    const float recalled = decay * to_unit * state.dot(key, size);
    written = logistic(load(controls, row, control + recurrence.heads)) * (value - recalled);
    written *= to_unit;
  }
  LanePart::for_each(size, [&](int run, int i, int) {
    state.runs[run][i] = fmaf(key.runs[run][i], written, state.runs[run][i] * decay);
  });
  const float read = state.dot(query, size);
  return is_delta ? read / sqrtf((query.dot(query, size) + Recurrence::kLengthEpsilon) * size)
                  : fmaf(recurrence.skips.data[head], value, read);
}

__global__ __launch_bounds__(kScanThreads) void scan_kernel(Rows out, Rows qkv, Rows controls,
                                                            Recurrence recurrence, StateLayer layer,
                                                            StepStates step) {
  const StateSpan span = step.spans[blockIdx.x];
  if (span.count == 0) return;
  const int size = recurrence.key_size;
  const int head = blockIdx.y / recurrence.tiles_per_head();
  const int in_tile = thread_index() / kColumnLanes;
  const int column = blockIdx.y % recurrence.tiles_per_head() * Recurrence::kTileColumns + in_tile;
  const bool exists = column < recurrence.value_size;

  LanePart state;
  if (const float* source = source_tile(layer, step, span, blockIdx.y)) {
    LanePart::for_each(
        size, [&](int run, int i, int key) { state.runs[run][i] = source[in_tile * size + key]; });
  }
  int row = span.first_row;
  for (int nth = 0; nth < span.saves; ++nth) {
    const TileSave save = tile_save(layer, step, span, nth, blockIdx.y);
    for (; row < span.first_row + save.rows; ++row) {
      const float value = exists ? load(qkv, row, recurrence.value_at(head) + column) : 0;
      const float result = scan_position(state, qkv, controls, row, head, value, recurrence);
      if (exists && thread_index() % kColumnLanes == 0) {
        store(out, row, head * recurrence.value_size + column, result);
      }
    }
    uint32_t hashes = 0;
    LanePart::for_each(size, [&](int run, int i, int key) {
      save.values[in_tile * size + key] = state.runs[run][i];
      hashes += hash_state(in_tile * size + key, state.runs[run][i]);
    });
    seal_tile(save, hashes, shared_memory<uint32_t[kWarp]>());
  }
}

// From here a block has one group of one row: blockIdx.x is the row, and blockIdx.y the group.

Grid grid_of_groups(int32_t count, int32_t width, const GatedNorm& norm) {
  return {.blocks = dim3(count, width / norm.group_size),
          .threads = threads_for(norm.group_size, 256),
          .shared_bytes = sizeof(float[kWarp])};
}

__device__ __forceinline__ float gate_of(const Rows& gates, const GatedNorm& norm, int column) {
  const float gate = load(gates, blockIdx.x, norm.first_gate + column);
  return gate * logistic(gate);
}

__device__ __forceinline__ float group_squares(const Rows& values, const Rows& gates,
                                               const GatedNorm& norm) {
  float sum = 0;
  for (int i = thread_index(); i < norm.group_size; i += thread_count()) {
    const int column = blockIdx.y * norm.group_size + i;
    float value = load(values, blockIdx.x, column);
    if (norm.gate_first) value *= gate_of(gates, norm, column);
    sum = fmaf(value, value, sum);
  }
  return block_reduce(sum, Sum{}, shared_memory<float[kWarp]>());
}

__global__ void gated_squares_kernel(float* sums, Rows values, Rows gates, GatedNorm norm) {
  const float sum = group_squares(values, gates, norm);
  if (thread_index() == 0) sums[blockIdx.x] = sum;
}

__global__ void gated_norm_kernel(Rows values, Rows gates, GatedNorm norm, const float* shares) {
  float sum = shares == nullptr ? group_squares(values, gates, norm) : 0;
  for (int rank = 0; shares != nullptr && rank < norm.ranks_per_group; ++rank) {
    sum += shares[rank * gridDim.x + blockIdx.x];
  }
  const float factor = 1 / sqrtf(sum / (norm.group_size * norm.ranks_per_group) + norm.epsilon);
  for (int i = thread_index(); i < norm.group_size; i += thread_count()) {
    const int column = blockIdx.y * norm.group_size + i;
    const float gated = load(values, blockIdx.x, column) * gate_of(gates, norm, column);
    store(values, blockIdx.x, column, gated * factor * norm.scale.data[column]);
  }
}

}  // namespace

void convolve_rows(Rows out, Rows in, const Convolution& convolution, const StateLayer& layer,
                   const StepStates& step, cudaStream_t stream) {
  launch(convolve_kernel,
         {dim3(step.count, layer.tiles), Convolution::kTileChannels, sizeof(ConvolutionShared)},
         stream, out, in, convolution, layer, step);
}

void scan_rows(Rows out, Rows qkv, Rows controls, const Recurrence& recurrence,
               const StateLayer& layer, const StepStates& step, cudaStream_t stream) {
  launch(scan_kernel, {dim3(step.count, layer.tiles), kScanThreads, sizeof(uint32_t[kWarp])},
         stream, out, qkv, controls, recurrence, layer, step);
}

void sum_gated_squares(float* sums, Rows values, Rows gates, const GatedNorm& norm, int32_t count,
                       cudaStream_t stream) {
  launch(gated_squares_kernel, grid_of_groups(count, values.width, norm), stream, sums, values,
         gates, norm);
}

void normalize_gated(Rows values, Rows gates, const GatedNorm& norm, const float* shares,
                     int32_t count, cudaStream_t stream) {
  launch(gated_norm_kernel, grid_of_groups(count, values.width, norm), stream, values, gates, norm,
         shares);
}

}  // namespace relight::backend::cuda
