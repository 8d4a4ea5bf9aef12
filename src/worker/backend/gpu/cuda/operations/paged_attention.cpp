#include "worker/backend/gpu/cuda/operations/paged_attention.h"

#include <algorithm>

#include "common/base/check.h"
#include "worker/backend/gpu/cuda/flashinfer/paged.h"
#include "worker/backend/gpu/cuda/kernels/attention.h"
#include "worker/backend/gpu/cuda/kernels/kv_store.h"
#include "worker/backend/gpu/cuda/plan/attention_tiles.h"

namespace relight::backend::cuda {
namespace {

void run_work(FlashInferCall call, const PlacedWork& work, const std::byte* packet,
              cudaStream_t stream) {
  call.items = {.rows = work.rows.in(packet),
                .query_tiles = work.query_tiles.in(packet),
                .key_chunks = work.key_chunks.in(packet),
                .valid = reinterpret_cast<const bool*>(work.valid.in(packet)),
                .count = work.count};
  switch (call.kv.head_size) {
    case 64:
      return run_flashinfer<64>(call, stream);
    case 128:
      return run_flashinfer<128>(call, stream);
    default:
      return run_flashinfer<256>(call, stream);
  }
}

}  // namespace

Result<void> PagedAttention::reserve(const Weights& weights) {
  const CacheLayout& layout = cache_.layout();
  int32_t widest = layout.encoder.value_or(KvShape()).head_size;
  for (const CacheLayout::Kv& kv : layout.kv) widest = std::max(widest, kv.shape.head_size);
  if (widest > kMaxHeadSize) {
    return configuration_error("The model's heads have size {}, and CUDA serves at most {}.",
                               widest, kMaxHeadSize);
  }
  const BackendConfig& config = context_.config;
  TRY(head_multiplier_.reserve(weights));
  TRY(mean_squares_.reserve(context_.budget,
                            sizeof(float[2]) * config.max_rows * (1 + config.tensor_ranks)));
  for (const auto& [shape, column] : layout.kv) {
    if (shape.latent_size == 0 && flashinfer_takes(shape.head_size))
      return reserve_flashinfer(shape);
  }
  return {};
}

// A step has one work list, so FlashInfer serves the layers of one shape.
bool PagedAttention::flashinfer_serves(const Attention& attention) const {
  return shape_ && attention.latent_size == 0 && attention.head_size == shape_->head_size &&
         attention.heads == flashinfer_heads_ &&
         attention.heads == shape_->group_size * attention.kv_heads;
}

Result<void> PagedAttention::reserve_flashinfer(const KvShape& kv) {
  constexpr int32_t kBlocksPerMultiprocessor = 2;
  const BackendConfig& config = context_.config;
  flashinfer_heads_ = kv.heads;
  RELIGHT_CHECK(kv.heads >= kv.kv_heads);
  shape_ = {.group_size = kv.heads / kv.kv_heads,
            .head_size = kv.head_size,
            .spare_chunks =
                ceil_div(kBlocksPerMultiprocessor * context_.card.multiprocessors, kv.kv_heads)};
  const int32_t decoded = std::min(config.max_rows, config.max_sequences * kMaxDecodeSpan);
  const int64_t vectors = int64_t{max_chunks(decoded, *shape_)} * kv.heads;
  TRY(chunk_outputs_.reserve(context_.budget, rows_bytes(config.dtype, vectors, kv.head_size)));
  return chunk_log_sums_.reserve(context_.budget, vectors * sizeof(float));
}

void PagedAttention::rope_and_store_kv(Activations qkv, const Attention& attention) {
  if (attention.norms_span_heads) normalize_all_heads(context_.rows(qkv), attention);
  const KvLayer kv = cache_.layer(attention.kv_layer);
  rotate_and_store(context_.rows(qkv), attention, kv, context_.step.rows(kv.column),
                   context_.counters.work, context_.stream);
}

void PagedAttention::paged_attention(Activations out, Activations qkv, const Attention& attention) {
  apply(context_.rows(out), context_.rows(qkv), attention, cache_.layer(attention.kv_layer),
        context_.step);
}

void PagedAttention::encoder_attention(Activations out, Activations qkv,
                                       const Attention& attention) {
  RELIGHT_CHECK(attention.head_size <= kMaxHeadSize);
  attend_to_sequence(context_.rows(out), context_.rows(qkv), attention, context_.step.rows(),
                     context_.counters.work, context_.stream);
}

void PagedAttention::project_heads(Activations out, Activations in, const Weight& by_head) {
  head_multiplier_.apply(context_.rows(out), context_.rows(in), packed(by_head),
                         context_.step.plan.rows);
}

void PagedAttention::normalize_all_heads(Rows qkv, const Attention& attention) {
  const int32_t ranks = context_.config.tensor_ranks;
  const int32_t count = context_.step.plan.rows;
  const std::span mine(mean_squares_.data<float>(), size_t{2} * count);
  const std::span all =
      ranks == 1 ? mine : std::span(mine.data() + mine.size(), ranks * mine.size());
  measure_heads(mine.data(), qkv, attention, count, context_.stream);
  if (ranks > 1) context_.group->all_gather(std::as_bytes(mine), std::as_writable_bytes(all));
  normalize_across_heads(qkv, all.data(), ranks, attention, count, context_.stream);
}

void PagedAttention::apply(Rows out, Rows qkv, const Attention& attention, const KvLayer& kv,
                           const Step& step) {
  if (flashinfer_serves(attention)) {
    apply_flashinfer(out, qkv, attention, kv, step);
  } else {
    attend_to_cache(out, qkv, attention, kv, step.rows(kv.column), context_.stream);
  }
  if (attention.gated) gate_heads(out, qkv, attention, step.plan.rows, context_.stream);
}

void PagedAttention::apply_flashinfer(Rows out, Rows qkv, const Attention& attention,
                                      const KvLayer& kv, const Step& step) {
  RELIGHT_CHECK(out.stride == int64_t{attention.heads} * kv.head_size);

  const StepPlan& plan = step.plan;
  FlashInferCall call{.qkv = qkv,
                      .attention = attention,
                      .kv = kv,
                      .step = step.rows(kv.column),
                      .row_numbers = plan.row_numbers.in(step.packet),
                      .chunk_keys = plan.chunk_keys.in(step.packet),
                      .out = out.data,
                      .output_starts = plan.row_numbers.in(step.packet)};
  if (plan.prefill.count > 0) run_work(call, plan.prefill, step.packet, context_.stream);
  if (plan.decode.count == 0) return;

  const PartialAttention partial{.outputs = chunk_outputs_.data(),
                                 .log_sums = chunk_log_sums_.data<float>(),
                                 .starts = plan.chunk_starts.in(step.packet)};
  call.out = partial.outputs;
  call.output_starts = partial.starts;
  call.log_sums = partial.log_sums;
  run_work(call, plan.decode, step.packet, context_.stream);
  merge_chunks(out, partial, attention, plan.rows, context_.stream);
}

}  // namespace relight::backend::cuda
