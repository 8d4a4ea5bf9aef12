// Compiled once for each RELIGHT_HEAD_SIZE. The kernel is launched directly, not through
// FlashInfer's dispatcher, which would compile four tile shapes where one is used.

#include <flashinfer/attention/default_prefill_params.cuh>
#include <flashinfer/attention/prefill.cuh>

#include "worker/backend/gpu/cuda/flashinfer/paged.h"
#include "worker/backend/gpu/cuda/kernels/intrinsics.cuh"

namespace relight::backend::cuda {
namespace {

namespace fi = ::flashinfer;

// Lengths come from the step's rows, so the rows of one sequence share its list of pages.
template <typename Query, typename Key>
struct Params : fi::BatchPrefillPagedParams<Query, Key, Query, int32_t> {
  const int32_t* positions = nullptr;
  const int32_t* request_rows = nullptr;
  const float* sinks = nullptr;
  float v_scale = 1;
  float score_scale = 0;  // Takes a score, once it is capped, to powers of two.
  bool is_aligned = false;
  bool changes_scores = false;
};

// The window and the cap are chosen at run time, which saves three instantiations in four.
//
// Aligned chunks hide the window from FlashInfer, whose tiles would start where it does. They also
// scale the scores here and leave it a scale of 1. With any other, its fused multiply-adds would
// rescale a row's sums by almost 1 for each tile of keys that only later rows can see.
template <bool kMayAlign>
struct Variant : fi::AttentionVariantBase {
  uint32_t qo_len;
  uint32_t kv_len;
  uint32_t window_left;
  float sm_scale_log2;

  template <typename P>
  __device__ Variant(const P& params, uint32_t row, uint8_t*)
      : qo_len(params.request_rows[row]),
        kv_len(params.positions[row] + qo_len),
        window_left(params.window_left >= 0 ? params.window_left : kv_len),
        sm_scale_log2(params.score_scale) {
    if (!kMayAlign || !params.is_aligned) return;
    const uint32_t chunk_end = (params.kv_tile_indices[blockIdx.x] + 1) * *params.kv_chunk_size_ptr;
    // A block without queries or keys reads and writes nothing.
    if (chunk_end + window_left <= kv_len - qo_len) qo_len = kv_len = 0;
    window_left = kv_len;
    sm_scale_log2 = 1;
  }

  template <typename P>
  __device__ __forceinline__ float LogitsTransform(const P& params, float score, uint32_t,
                                                   uint32_t query, uint32_t key, uint32_t,
                                                   uint32_t) const {
    if (!params.changes_scores) return score;
    if (params.logits_soft_cap != 0) {
      score = fi::math::tanh(score * params.sm_scale * fi::math::ptx_rcp(params.logits_soft_cap));
    }
    if (!kMayAlign || !params.is_aligned) return score;
    const bool seen = params.window_left < 0 || is_within(params.window_left, query, key);
    return seen ? score * params.score_scale : -fi::math::inf;
  }

  template <typename P>
  __device__ __forceinline__ bool LogitsMask(const P&, uint32_t, uint32_t query, uint32_t key,
                                             uint32_t, uint32_t) const {
    return is_within(window_left, query, key);
  }

  // `largest` is in powers of two.
  template <typename P, typename Largest>
  __device__ __forceinline__ void update_m_d(const P& params, uint32_t, uint32_t head,
                                             Largest& largest, float& total, float&) const {
    if (params.sinks != nullptr) total += exp2f(params.sinks[head] * fi::math::log2e - largest);
  }

  __device__ __forceinline__ bool is_within(uint32_t reach, uint32_t query, uint32_t key) const {
    return key + qo_len + reach >= kv_len + query;
  }
};

template <typename Query, typename Key>
Params<Query, Key> make_params(const FlashInferCall& call) {
  const auto indices = [](const int32_t* values) { return const_cast<int32_t*>(values); };
  const PagedLayer& layer = call.layer;
  const int64_t head_stride = int64_t{layer.block_size} * layer.head_size;
  const int64_t strides[] = {layer.block_stride, head_stride, layer.head_size};
  auto* keys = static_cast<Key*>(const_cast<void*>(layer.blocks));

  Params<Query, Key> params;
  params.paged_kv = fi::paged_kv_t<Key, int32_t>(
      layer.kv_heads, layer.block_size, layer.head_size, layer.rows, fi::QKVLayout::kHND, keys,
      keys + layer.kv_heads * head_stride, strides, indices(layer.pages),
      indices(layer.page_starts), /*last_page_len=*/nullptr);
  params.positions = layer.positions;
  params.request_rows = layer.request_rows;

  params.q = static_cast<Query*>(const_cast<void*>(layer.queries));
  params.q_indptr = indices(call.row_numbers);
  params.q_stride_n = layer.row_stride;
  params.q_stride_h = layer.head_stride;
  params.num_qo_heads = layer.heads;
  params.group_size = fi::uint_fastdiv(layer.heads / layer.kv_heads);

  params.window_left = layer.window - 1;
  params.logits_soft_cap = layer.softcap;
  params.sm_scale = layer.scale;
  params.v_scale = layer.value_scale;
  params.score_scale = fi::math::log2e * (layer.softcap != 0 ? layer.softcap : layer.scale);
  params.is_aligned = call.tiling == Tiling::kAligned;
  params.changes_scores = params.is_aligned || layer.softcap != 0;

  params.request_indices = indices(call.items.requests);
  params.qo_tile_indices = indices(call.items.query_tiles);
  params.kv_tile_indices = indices(call.items.key_chunks);
  params.block_valid_mask = const_cast<bool*>(call.items.valid);
  params.kv_chunk_size_ptr = indices(call.partial.chunk_keys);
  params.partition_kv = call.tiling != Tiling::kWhole;
  if (params.partition_kv) {
    params.o = static_cast<Query*>(call.partial.outputs);
    params.o_indptr = indices(call.partial.starts);
    params.lse = call.partial.log_sums;
  } else {
    params.o = static_cast<Query*>(layer.out);
    params.o_indptr = params.q_indptr;
    params.sinks = layer.sinks;
  }
  return params;
}

// Each shape is one that FlashInfer's dispatcher picks on some card, and fits all of them.
template <int kHeadSize, int kQueryTile, typename Query, typename Key>
void launch_tile(const FlashInferCall& call, cudaStream_t stream) {
  constexpr bool kDecodes = kQueryTile == kDecodeTile;
  constexpr int kKeyTiles = kDecodes ? 256 / kHeadSize : (kHeadSize == 256 ? 2 : 4);
  using Traits =
      fi::KernelTraits<fi::MaskMode::kCausal, kQueryTile, fi::get_num_mma_q(kQueryTile), kKeyTiles,
                       kHeadSize / 16, kHeadSize / 16, fi::get_num_warps_q(kQueryTile),
                       fi::get_num_warps_kv(kQueryTile), fi::PosEncodingMode::kNone, Query, Key,
                       Query, float, int32_t, Variant<!kDecodes>>;
  constexpr size_t kSharedBytes = sizeof(typename Traits::SharedStoragePaged);
  static_assert(!Traits::IsInvalid());
  static_assert(kSharedBytes <= 99 * 1024, "sm_86 and sm_89 have no more");

  const auto kernel = fi::BatchPrefillWithPagedKVCacheKernel<Traits, Params<Query, Key>>;
  cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel),
                       cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes);
  if (call.items.count == 0) return;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(call.items.count, 1, call.layer.kv_heads);
  config.blockDim = dim3(32, Traits::NUM_WARPS_Q, Traits::NUM_WARPS_KV);
  config.dynamicSmemBytes = kSharedBytes;
  config.stream = stream;
  launch_kernel(config, kernel, make_params<Query, Key>(call));
}

template <int kHeadSize, typename Query, typename Key>
void launch_typed(const FlashInferCall& call, cudaStream_t stream) {
  if (call.tiling == Tiling::kDecode) {
    launch_tile<kHeadSize, kDecodeTile, Query, Key>(call, stream);
  } else {
    launch_tile<kHeadSize, prefill_tile(kHeadSize), Query, Key>(call, stream);
  }
}

template <int kHeadSize, typename Query>
void launch_for_queries(const FlashInferCall& call, cudaStream_t stream) {
  if (call.layer.fp8_cache) {
    launch_typed<kHeadSize, Query, __nv_fp8_e4m3>(call, stream);
  } else {
    launch_typed<kHeadSize, Query, Query>(call, stream);
  }
}

}  // namespace

// Setting a kernel's attribute loads it, and a call without items does no more.
template <int kHeadSize>
void FlashInfer<kHeadSize>::load() {
  for (const Tiling tiling : {Tiling::kWhole, Tiling::kDecode}) {
    for (const bool is_bf16 : {false, true}) {
      for (const bool fp8_cache : {false, true}) {
        run({.layer = {.is_bf16 = is_bf16, .fp8_cache = fp8_cache}, .tiling = tiling}, nullptr);
      }
    }
  }
}

template <int kHeadSize>
void FlashInfer<kHeadSize>::run(const FlashInferCall& call, cudaStream_t stream) {
  if (call.layer.is_bf16) {
    launch_for_queries<kHeadSize, nv_bfloat16>(call, stream);
  } else {
    launch_for_queries<kHeadSize, half>(call, stream);
  }
}

template struct FlashInfer<RELIGHT_HEAD_SIZE>;

}  // namespace relight::backend::cuda
