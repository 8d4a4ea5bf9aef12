#include "worker/backend/gpu/operations/paged_attention.h"

#include <algorithm>

#include "common/base/check.h"

namespace relight::backend::gpu {

Result<void> PagedAttention::reserve(const Weights& weights) {
  const CacheLayout& layout = cache_.layout();
  int32_t widest = layout.encoder.value_or(KvShape()).head_size;
  for (const CacheLayout::Kv& kv : layout.kv) widest = std::max(widest, kv.shape.head_size);
  if (widest > kMaxHeadSize) {
    return configuration_error("The model's heads have size {}, and a GPU serves at most {}.",
                               widest, kMaxHeadSize);
  }
  const BackendConfig& config = context_.config;
  TRY(head_multiplier_.reserve(weights));
  TRY(mean_squares_.reserve(context_.memory,
                            sizeof(float[2]) * config.max_rows * (1 + config.tensor_ranks)));
  return context_.attender.reserve(layout);
}

void PagedAttention::rope_and_store_kv(Activations qkv, const Attention& attention) {
  const Stopwatch timed(context_.laps, "rope_and_store_kv");
  if (attention.norms_span_heads) normalize_all_heads(context_.rows(qkv), attention);
  const KvLayer kv = cache_.layer(attention.kv_layer);
  context_.kernels.rotate_and_store(context_.rows(qkv), attention, kv,
                                    context_.step.rows(kv.column));
}

void PagedAttention::paged_attention(Activations out, Activations qkv, const Attention& attention) {
  const Stopwatch timed(context_.laps, "paged_attention", [&] {
    return context_.laps.work_of(attention, cache_.layer(attention.kv_layer).type);
  });
  context_.attender.attend(context_.rows(out), context_.rows(qkv), attention,
                           cache_.layer(attention.kv_layer), context_.step);
}

void PagedAttention::encoder_attention(Activations out, Activations qkv,
                                       const Attention& attention) {
  RELIGHT_CHECK(attention.head_size <= kMaxHeadSize);
  if (attention.norms_span_heads) normalize_all_heads(context_.rows(qkv), attention);
  if (attention.changes_heads()) {
    context_.kernels.rotate_and_store(context_.rows(qkv), attention, {}, context_.step.rows());
  }
  context_.attender.attend_to_sequence(context_.rows(out), context_.rows(qkv), attention,
                                       context_.step);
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
  context_.kernels.measure_heads(mine.data(), qkv, attention, count);
  if (ranks > 1) context_.group->all_gather(std::as_bytes(mine), std::as_writable_bytes(all));
  context_.kernels.normalize_across_heads(qkv, all.data(), ranks, attention, count);
}

}  // namespace relight::backend::gpu
