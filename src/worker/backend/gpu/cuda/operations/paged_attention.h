#pragma once

#include <optional>

#include "worker/backend/gpu/cuda/context.h"
#include "worker/backend/gpu/cuda/operations/by_head.h"
#include "worker/backend/gpu/cuda/storage/kv_cache.h"

namespace relight::backend::cuda {

// Attention to the KV cache: FlashInfer's where it is built for the head size, and otherwise ours.
class PagedAttention final : public AttentionOperations {
 public:
  PagedAttention(Context& context, const KvCache& cache) : context_(context), cache_(cache) {}

  Result<void> reserve(const Weights& weights);

  // What a step's plan needs to know, if FlashInfer is used.
  const std::optional<AttentionShape>& shape() const { return shape_; }

  void rope_and_store_kv(Activations qkv, const Attention& attention) override;
  void paged_attention(Activations out, Activations qkv, const Attention& attention) override;
  void encoder_attention(Activations out, Activations qkv, const Attention& attention) override;
  void project_heads(Activations out, Activations in, const Weight& by_head) override;

 private:
  Result<void> reserve_flashinfer(const KvShape& kv);
  bool flashinfer_serves(const Attention& attention) const;
  void apply_flashinfer(Rows out, Rows qkv, const Attention& attention, const KvLayer& kv,
                        const Step& step);
  void normalize_all_heads(Rows qkv, const Attention& attention);
  void apply(Rows out, Rows qkv, const Attention& attention, const KvLayer& kv, const Step& step);

  Context& context_;
  const KvCache& cache_;
  HeadMultiplier head_multiplier_{context_};
  std::optional<AttentionShape> shape_;
  int32_t flashinfer_heads_ = 0;
  DeviceBuffer chunk_outputs_;
  DeviceBuffer chunk_log_sums_;
  DeviceBuffer mean_squares_;  // For norms that span heads: this rank's, then every rank's.
};

}  // namespace relight::backend::cuda
