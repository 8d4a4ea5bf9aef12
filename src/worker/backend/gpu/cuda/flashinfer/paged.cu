// Compiled once for each RELIGHT_HEAD_SIZE. The kernel is launched directly, not through
// FlashInfer's dispatcher, which would compile four tile shapes where one is used.

#include <flashinfer/attention/default_prefill_params.cuh>
#include <flashinfer/attention/prefill.cuh>

#include "worker/backend/gpu/cuda/flashinfer/paged.h"
#include "worker/backend/gpu/cuda/kernels/intrinsics.cuh"
#include "worker/backend/gpu/cuda/plan/attention_tiles.h"

namespace relight::backend::cuda {
namespace {

namespace fi = ::flashinfer;

// Lengths come from the step's rows, so the rows of one sequence share its list of pages.
template <typename Query, typename Key>
struct Params : fi::BatchPrefillPagedParams<Query, Key, Query, int32_t> {
  const int32_t* positions = nullptr;
  const int32_t* query_counts = nullptr;  // Null if each request has one.
  const float* sinks = nullptr;
  float v_scale = 1;

  __device__ uint32_t get_qo_len(uint32_t row) const {
    return query_counts != nullptr ? query_counts[row] : 1;
  }
  __device__ uint32_t get_kv_len(uint32_t row) const { return positions[row] + get_qo_len(row); }
};

// The window and the cap are chosen at run time, which saves three instantiations in four.
struct Variant : fi::AttentionVariantBase {
  uint32_t qo_len;
  uint32_t kv_len;
  uint32_t window_left;
  float sm_scale_log2;

  template <typename P>
  __device__ Variant(const P& params, uint32_t row, uint8_t*)
      : qo_len(params.get_qo_len(row)),
        kv_len(params.get_kv_len(row)),
        window_left(params.window_left >= 0 ? params.window_left : kv_len),
        sm_scale_log2(fi::math::log2e *
                      (params.logits_soft_cap != 0 ? params.logits_soft_cap : params.sm_scale)) {}

  template <typename P>
  __device__ __forceinline__ float LogitsTransform(const P& params, float score, uint32_t, uint32_t,
                                                   uint32_t, uint32_t, uint32_t) const {
    if (params.logits_soft_cap == 0) return score;
    return fi::math::tanh(score * params.sm_scale * fi::math::ptx_rcp(params.logits_soft_cap));
  }

  template <typename P>
  __device__ __forceinline__ bool LogitsMask(const P&, uint32_t, uint32_t query, uint32_t key,
                                             uint32_t, uint32_t) const {
    return key + qo_len + window_left >= kv_len + query;
  }

  // `largest` is in powers of two.
  template <typename P, typename Largest>
  __device__ __forceinline__ void update_m_d(const P& params, uint32_t, uint32_t head,
                                             Largest& largest, float& total, float&) const {
    if (params.sinks != nullptr) total += exp2f(params.sinks[head] * fi::math::log2e - largest);
  }
};

template <typename Query, typename Key>
Params<Query, Key> make_params(const FlashInferCall& call) {
  const auto indices = [](const int32_t* values) { return const_cast<int32_t*>(values); };
  const Attention& attention = call.attention;
  const KvLayer& kv = call.kv;
  const int64_t head_stride = int64_t{kv.block_size} * kv.head_size;
  const int64_t strides[] = {kv.block_values, head_stride, kv.head_size};
  auto* keys = static_cast<Key*>(kv.values);
  const bool scaled = kv.type == DType::kFp8;

  Params<Query, Key> params;
  params.paged_kv = fi::paged_kv_t<Key, int32_t>(
      kv.heads, kv.block_size, kv.head_size, call.step.count, fi::QKVLayout::kHND, keys,
      keys + kv.heads * head_stride, strides, indices(call.step.pages),
      indices(call.step.page_starts), /*last_page_len=*/nullptr);
  params.positions = call.step.positions;
  params.query_counts = call.log_sums != nullptr ? nullptr : call.step.remaining;

  params.q = static_cast<Query*>(call.qkv.data);
  params.q_indptr = indices(call.row_numbers);
  params.q_stride_n = call.qkv.stride;
  params.q_stride_h = attention.query_at(1);
  params.num_qo_heads = attention.heads;
  params.group_size = fi::uint_fastdiv(attention.heads / kv.heads);

  params.window_left = attention.window - 1;
  params.logits_soft_cap = attention.softcap;
  // Chunks get theirs when they are merged.
  if (call.log_sums == nullptr) params.sinks = attention.sinks.data;
  params.sm_scale = attention.scale * (scaled ? attention.key_scale : 1);
  params.v_scale = scaled ? attention.value_scale : 1;

  params.request_indices = indices(call.items.rows);
  params.qo_tile_indices = indices(call.items.query_tiles);
  params.kv_tile_indices = indices(call.items.key_chunks);
  params.block_valid_mask = const_cast<bool*>(call.items.valid);
  params.kv_chunk_size_ptr = indices(call.chunk_keys);
  params.partition_kv = call.log_sums != nullptr;
  params.o = static_cast<Query*>(call.out);
  params.o_indptr = indices(call.output_starts);
  params.lse = call.log_sums;
  return params;
}

// Each shape is one that FlashInfer's dispatcher picks on some card, and fits all of them.
template <int kHeadSize, int kQueryTile, typename Query, typename Key>
void launch_tile(const FlashInferCall& call, cudaStream_t stream) {
  constexpr int kKeyTiles =
      kQueryTile == kDecodeTile ? 256 / kHeadSize : (kHeadSize == 256 ? 2 : 4);
  using Traits =
      fi::KernelTraits<fi::MaskMode::kCausal, kQueryTile, fi::get_num_mma_q(kQueryTile), kKeyTiles,
                       kHeadSize / 16, kHeadSize / 16, fi::get_num_warps_q(kQueryTile),
                       fi::get_num_warps_kv(kQueryTile), fi::PosEncodingMode::kNone, Query, Key,
                       Query, float, int32_t, Variant>;
  constexpr size_t kSharedBytes = sizeof(typename Traits::SharedStoragePaged);
  static_assert(!Traits::IsInvalid());
  static_assert(kSharedBytes <= 99 * 1024, "sm_86 and sm_89 have no more");

  const auto kernel = fi::BatchPrefillWithPagedKVCacheKernel<Traits, Params<Query, Key>>;
  cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                       cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes);
  if (call.items.count == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(call.items.count, 1, call.kv.heads);
  config.blockDim = dim3(32, Traits::NUM_WARPS_Q, Traits::NUM_WARPS_KV);
  config.dynamicSmemBytes = kSharedBytes;
  config.stream = stream;
  launch_kernel(config, kernel, make_params<Query, Key>(call));
}

template <int kHeadSize, typename Query, typename Key>
void launch_typed(const FlashInferCall& call, cudaStream_t stream) {
  if (call.log_sums != nullptr) {
    launch_tile<kHeadSize, kDecodeTile, Query, Key>(call, stream);
  } else {
    launch_tile<kHeadSize, prefill_tile(kHeadSize), Query, Key>(call, stream);
  }
}

template <int kHeadSize, typename Query>
void launch_for_queries(const FlashInferCall& call, cudaStream_t stream) {
  if (call.kv.type == DType::kFp8) {
    launch_typed<kHeadSize, Query, __nv_fp8_e4m3>(call, stream);
  } else {
    launch_typed<kHeadSize, Query, Query>(call, stream);
  }
}

}  // namespace

template <int kHeadSize>
void run_flashinfer(const FlashInferCall& call, cudaStream_t stream) {
  if (call.qkv.type == DType::kBF16) {
    launch_for_queries<kHeadSize, nv_bfloat16>(call, stream);
  } else {
    launch_for_queries<kHeadSize, half>(call, stream);
  }
}

template void run_flashinfer<RELIGHT_HEAD_SIZE>(const FlashInferCall& call, cudaStream_t stream);

}  // namespace relight::backend::cuda
