#include "worker/backend/gpu/cuda/kernels/attention/kv.cuh"
#include "worker/backend/gpu/cuda/kernels/attention/kv_store.h"

namespace relight::backend::cuda {
namespace {

constexpr int kWarps = 4;

// A vector's checksum is the sum of this over its values. It is a bijection, so a change to any
// one value is certain to show, and it depends on the place, so a copy of another vector fails.
__device__ __forceinline__ uint32_t hash_value(int place, int index, uint16_t bits) {
  uint32_t x = (static_cast<uint32_t>(index) << 16 | bits) +
               (static_cast<uint32_t>(place) + 1) * 0x9e3779b9U;
  x = (x ^ x >> 16) * 0x85ebca6bU;
  x = (x ^ x >> 13) * 0xc2b2ae35U;
  return x ^ x >> 16;
}

// One head of one row, as a warp reads it: normalised, if the head has a norm.
class HeadReader {
 public:
  __device__ HeadReader(const Rows& head, const Norm& norm) : head_(head), norm_(norm) {
    if (norm.scale.data == nullptr) return;
    if (norm.subtract_mean) mean_ = mean_of([](float x) { return x; });
    const float variance = mean_of([&](float x) { return (x - mean_) * (x - mean_); });
    factor_ = 1 / sqrtf(variance + norm.epsilon);
    __syncwarp();  // Queries are overwritten in place.
  }

  __device__ float operator[](int i) const {
    const float x = load(head_, 0, i);
    if (i >= norm_.scale.size) return x;
    const float bias = norm_.bias.data != nullptr ? norm_.bias.data[i] : 0;
    return (x - mean_) * factor_ * norm_.scale.data[i] + bias;
  }

 private:
  template <typename Term>
  __device__ float mean_of(Term term) const {
    float sum = 0;
    for (int i = lane_index(); i < norm_.scale.size; i += kWarp) sum += term(load(head_, 0, i));
    return warp_reduce(sum, Sum{}) / norm_.scale.size;
  }

  Rows head_;
  Norm norm_;
  float mean_ = 0;
  float factor_ = 1;
};

// Calls write(index, value) once for each of the head's values, on the lane that read it.
template <typename Write>
__device__ __forceinline__ void rotate(const HeadReader& head, int size, const Rope& rope,
                                       const StepRows& step, Write write) {
  const int half = rope.dimensions / 2;
  const float* axes = rope.axes.data;
  for (int i = lane_index(); i < half; i += kWarp) {
    const int position = axes == nullptr
                             ? step.positions[blockIdx.x]
                             : step.coordinates[3 * blockIdx.x + static_cast<int>(axes[i])];
    const float* angles = rope.table.data + int64_t{position} * rope.dimensions;
    const int place = rope.place_of(i);
    const float first = head[place];
    const float second = head[place + rope.to_partner()];
    write(place, first * angles[i] - second * angles[i + half]);
    write(place + rope.to_partner(), second * angles[i] + first * angles[i + half]);
  }
  for (int i = lane_index(); i < size; i += kWarp) {
    const int place = i - rope.first;
    const bool in_gap = place >= half && place < half + rope.gap;
    if (place < 0 || in_gap || place >= rope.dimensions + rope.gap) write(i, head[i]);
  }
}

// A warp for each head of each row.
__global__ void rotate_and_store_kernel(Rows qkv, Attention attention, KvLayer kv, StepRows step,
                                        Heartbeat heartbeat) {
  beat(heartbeat);
  const int row = blockIdx.x;
  const int head = blockIdx.y * kWarps + warp_index();
  const int kv_head = head - attention.heads;
  if (row >= *step.live_count || kv_head >= attention.stored_vectors()) return;

  const int size = attention.head_size;
  const int position = step.positions[row];
  Rows values =
      head_at(qkv, kv_head < 0 ? attention.query_at(head) : attention.key_at(kv_head), size);
  values.data = static_cast<uint16_t*>(values.data) + row * qkv.stride;
  if (attention.norms_span_heads) attention.query_norm = attention.key_norm = {};
  if (kv_head < 0) {
    const float* scales = attention.query_scales.data;
    const float scale = scales != nullptr ? scales[position] : 1;
    rotate(HeadReader(values, attention.query_norm), size, attention.rope, step,
           [&](int i, float value) { store(values, 0, i, value * scale); });
    return;
  }

  const bool is_key = kv_head < attention.kv_heads;
  const HeadReader reader(values, is_key ? attention.key_norm : attention.value_norm);
  const Rope rope = is_key ? attention.rope : Rope{};
  if (kv.values == nullptr) {
    rotate(reader, size, rope, step, [&](int i, float value) { store(values, 0, i, value); });
    return;
  }

  const float scale = is_key ? attention.key_scale : attention.value_scale;
  const int block = step.pages[step.page_starts[row] + position / kv.block_size];
  const int64_t vector = vector_index(kv, block, kv_head, position % kv.block_size);
  const int place = place_in_block(kv, kv_head, position % kv.block_size);
  uint32_t checksum = 0;
  rotate(reader, size, rope, step, [&](int i, float value) {
    const uint16_t bits = encode(kv.type, kv.type == DType::kFp8 ? value / scale : value);
    store_bits(vectors_of(kv), vector, i, bits);
    checksum += hash_value(place, i, bits);
  });
  checksum = warp_reduce(checksum, Sum{});
  if (lane_index() == 0) checksum_of(kv, block, place) = checksum;
}

// These two have a block for each row's queries, and one for its keys.

__device__ __forceinline__ const Norm& spanning_norm(const Attention& attention) {
  return blockIdx.y == 0 ? attention.query_norm : attention.key_norm;
}

__device__ __forceinline__ Rows spanned_heads(const Rows& qkv, const Attention& attention) {
  return head_at(qkv, blockIdx.y == 0 ? 0 : attention.key_at(0),
                 spanning_norm(attention).scale.size);
}

__global__ void measure_heads_kernel(float* means, Rows qkv, Attention attention) {
  const Rows heads = spanned_heads(qkv, attention);
  float sum = 0;
  for (int i = thread_index(); i < heads.width; i += thread_count()) {
    const float value = load(heads, blockIdx.x, i);
    sum += value * value;
  }
  sum = block_reduce(sum, Sum{}, shared_memory<float[kWarp]>());
  if (thread_index() == 0) means[2 * blockIdx.x + blockIdx.y] = sum / heads.width;
}

__global__ void normalize_heads_kernel(Rows qkv, const float* means, int ranks, int count,
                                       Attention attention) {
  const Rows heads = spanned_heads(qkv, attention);
  const Norm& norm = spanning_norm(attention);
  float sum = 0;
  for (int rank = 0; rank < ranks; ++rank)
    sum += means[2 * (rank * count + blockIdx.x) + blockIdx.y];
  const float factor = 1 / sqrtf(sum / ranks + norm.epsilon);
  for (int i = thread_index(); i < heads.width; i += thread_count()) {
    store(heads, blockIdx.x, i, load(heads, blockIdx.x, i) * factor * norm.scale.data[i]);
  }
}

// A block for each head of each check, and a warp for each slot.
__global__ void check_kernel(int32_t* damaged, const BlockCheck* checks, KvLayer kv) {
  const BlockCheck check = checks[blockIdx.x];
  for (int slot = warp_index(); slot < check.slots; slot += kWarps) {
    const int64_t vector = vector_index(kv, check.block, blockIdx.y, slot);
    const int place = place_in_block(kv, blockIdx.y, slot);
    uint32_t checksum = 0;
#pragma unroll 4
    for (int i = lane_index(); i < kv.head_size; i += kWarp) {
      checksum += hash_value(place, i, load_bits(vectors_of(kv), vector, i));
    }
    checksum = warp_reduce(checksum, Sum{});
    if (lane_index() == 0 && checksum != checksum_of(kv, check.block, place))
      damaged[blockIdx.x] = 1;
  }
}

}  // namespace

void measure_heads(float* means, Rows qkv, const Attention& attention, int32_t count,
                   cudaStream_t stream) {
  launch(measure_heads_kernel, {dim3(count, 2), kWarps * kWarp, sizeof(float[kWarp])}, stream,
         means, qkv, attention);
}

void normalize_across_heads(Rows qkv, const float* means, int32_t ranks, const Attention& attention,
                            int32_t count, cudaStream_t stream) {
  launch(normalize_heads_kernel, {dim3(count, 2), kWarps * kWarp}, stream, qkv, means, ranks, count,
         attention);
}

void rotate_and_store(Rows qkv, const Attention& attention, const KvLayer& kv, const StepRows& step,
                      Heartbeat heartbeat, cudaStream_t stream) {
  const dim3 blocks(step.count, ceil_div(attention.heads + attention.stored_vectors(), kWarps));
  launch(rotate_and_store_kernel, {blocks, kWarps * kWarp}, stream, qkv, attention, kv, step,
         heartbeat);
}

void check_blocks(int32_t* damaged, const BlockCheck* checks, int32_t count, const KvLayer& kv,
                  cudaStream_t stream) {
  launch(check_kernel, {dim3(count, kv.vectors_per_slot()), kWarps * kWarp}, stream, damaged,
         checks, kv);
}

}  // namespace relight::backend::cuda
