// FlashInfer's form of FlashAttention-3. It is launched directly, with a scheduler that reads the
// step's own rows, since those have a list of pages for each column of the block tables.

// That header has nothing that the kernel uses, and would need cuRAND.
#define FLASHINFER_CUTLASS_UTILS_CUH_
#include <flashinfer/attention/hopper/prefill_sm90.cuh>

#include "worker/backend/gpu/cuda/hopper/hopper.h"

namespace relight::backend::cuda::hopper {
namespace {

namespace fi = ::flashinfer;

struct Scoring {
  float scale = 0;
  const float* sinks = nullptr;
};

template <int kRows>
struct SoftmaxWithSink : fi::OnlineSoftmax<kRows, /*WITH_SCALE=*/true> {
  using Base = fi::OnlineSoftmax<kRows, true>;

  __device__ SoftmaxWithSink(float scale, float sink) : Base(scale), sink(sink) {}

  // Four lanes share a row, and their sums are about to be added.
  template <typename Scores>
  __device__ __forceinline__ void finalize(Scores& scores, float value_scale) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      this->row_sum(row) += exp2f(sink - this->row_max(row) * this->sm_scale_log2) / 4;
    }
    Base::finalize(scores, value_scale);
  }

  float sink;
};

// Both of its numbers are in powers of two.
struct Variant : fi::AttentionVariantBase {
  template <typename Params, typename Coordinates>
  __device__ Variant(const Params& params, const Coordinates& block) {
    const Scoring& scoring = params.additional_params;
    scale = scoring.scale * fi::math::log2e;
    if (scoring.sinks != nullptr) sink = scoring.sinks[cute::get<1>(block)] * fi::math::log2e;
  }

  template <int kRows>
  __device__ auto GetAttentionUpdater() const {
    return SoftmaxWithSink<kRows>(scale, sink);
  }

  float scale;
  float sink = -INFINITY;
};

// A block for each head of each tile, so the heads that share their keys run together.
struct Scheduler {
  struct Params {
    const QueryTile* tiles;
    const int32_t* request_rows;
    const int32_t* positions;
    const int32_t* page_starts;
    int32_t group_size;
  };

  struct WorkTileInfo {
    bool is_first;

    __device__ bool is_valid(const Params&) const { return is_first; }

    __device__ auto get_block_coord(const Params& params) const {
      const QueryTile tile = params.tiles[blockIdx.y];
      const int head = blockIdx.x;
      const int row = tile.request;
      const int queries = params.request_rows[row];
      return cute::make_tuple(tile.index, head, head / params.group_size, row,
                              params.page_starts[row], queries, params.positions[row] + queries,
                              /*request=*/0);
    }
  };

  __device__ WorkTileInfo get_initial_work(const Params&) const { return {true}; }
  template <bool kIsProducer>
  __device__ WorkTileInfo get_next_work(const Params&, const WorkTileInfo&) const {
    return {false};
  }
  __device__ void init_consumer() const {}
  __device__ void prefetch_next_work(const Params&, WorkTileInfo&) const {}
  __device__ void broadcast_next_work(WorkTileInfo&) const {}
};

// With the tiles that FlashInfer's dispatcher picks for a paged cache.
template <int kHeadSize, typename Value>
struct Kernel {
  using Traits = fi::AttentionKernelTraits</*USE_TMA_LOAD_KV=*/false, kHeadSize, kHeadSize,
                                           query_tile(kHeadSize), kHeadSize == 256 ? 32 : 96,
                                           /*NUM_STAGES=*/2, Value, Value, Value, int32_t, Variant>;
  using Mainloop = fi::SparseCollectiveMainloop<Scoring, Traits, /*CAUSAL=*/true>;
  using Epilogue = fi::CollectiveEpilogue<Traits>;

  static constexpr size_t kSharedBytes = sizeof(typename Traits::SharedStorage);

  static const void* entry() {
    return reinterpret_cast<const void*>(
        fi::PrefillWithKVCacheKernel<Mainloop, Epilogue, Traits, /*LEFT_SLIDING_WINDOW=*/true,
                                     /*CAUSAL=*/true, Scheduler>);
  }

  static cudaError_t load() {
    return cudaFuncSetAttribute(entry(), cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes);
  }

  static cudaError_t launch(const PagedLayer& layer, const QueryTile* tiles, int32_t tile_count,
                            cudaStream_t stream) {
    constexpr int kNoWindow = 1 << 30;
    const int64_t head_stride = int64_t{layer.block_size} * kHeadSize;
    typename Mainloop::Arguments loads{};
    loads.Q_ptr = static_cast<const Value*>(layer.queries);
    loads.layout_Q = fi::get_gmem_layout(layer.rows, layer.heads, kHeadSize, layer.row_stride,
                                         layer.head_stride);
    loads.K_ptr = static_cast<const Value*>(layer.blocks);
    loads.V_ptr = loads.K_ptr + layer.kv_heads * head_stride;
    loads.layout_K = loads.layout_V =
        fi::get_gmem_layout(0, layer.kv_heads, kHeadSize, kHeadSize, head_stride);
    loads.kv_indices = layer.pages;
    loads.window_left = layer.window > 0 ? layer.window - 1 : kNoWindow;
    loads.k_page_stride = loads.v_page_stride = layer.block_stride;
    loads.page_size = layer.block_size;
    loads.additional_params = {layer.scale, layer.sinks};

    auto mainloop = Mainloop::to_underlying_arguments(loads);
    auto epilogue = Epilogue::to_underlying_arguments(
        {static_cast<Value*>(layer.out),
         fi::get_gmem_layout(layer.rows, layer.heads, kHeadSize, layer.heads * kHeadSize,
                             kHeadSize),
         /*lse_ptr=*/nullptr, fi::get_lse_gmem_layout(layer.rows, layer.heads)});
    Scheduler::Params scheduler{tiles, layer.request_rows, layer.positions, layer.page_starts,
                                layer.heads / layer.kv_heads};
    void* arguments[] = {&mainloop, &epilogue, &scheduler};
    return cudaLaunchKernel(entry(), dim3(layer.heads, tile_count), dim3(Traits::NUM_THREADS),
                            arguments, kSharedBytes, stream);
  }
};

struct Build {
  int32_t head_size;
  bool is_bf16;
  cudaError_t (*load)();
  decltype(&attend) launch;
};

template <int kHeadSize, bool kIsBf16>
constexpr Build build() {
  using Built =
      Kernel<kHeadSize, std::conditional_t<kIsBf16, cutlass::bfloat16_t, cutlass::half_t>>;
  return {kHeadSize, kIsBf16, Built::load, Built::launch};
}

constexpr Build kBuilds[] = {build<128, true>(), build<128, false>()};

}  // namespace

cudaError_t load_attention() {
  for (const Build& build : kBuilds) {
    if (const cudaError_t code = build.load()) return code;
  }
  return cudaSuccess;
}

cudaError_t attend(const PagedLayer& layer, const QueryTile* tiles, int32_t tile_count,
                   cudaStream_t stream) {
  for (const Build& build : kBuilds) {
    if (build.head_size == layer.head_size && build.is_bf16 == layer.is_bf16) {
      return build.launch(layer, tiles, tile_count, stream);
    }
  }
  return cudaErrorNotSupported;
}

}  // namespace relight::backend::cuda::hopper
