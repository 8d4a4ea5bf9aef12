#pragma once

#include "worker/backend/gpu/context.h"
#include "worker/backend/gpu/operations/by_head.h"
#include "worker/backend/gpu/storage/kv_cache.h"

namespace relight::backend::gpu {

// All that is around attention itself, which is the vendor's.
class PagedAttention final : public AttentionOperations {
 public:
  PagedAttention(Context& context, const KvCache& cache) : context_(context), cache_(cache) {}

  Result<void> reserve(const Weights& weights);

  void rope_and_store_kv(Activations qkv, const Attention& attention) override;
  void paged_attention(Activations out, Activations qkv, const Attention& attention) override;
  void encoder_attention(Activations out, Activations qkv, const Attention& attention) override;
  void project_heads(Activations out, Activations in, const Weight& by_head) override;

 private:
  void normalize_all_heads(Rows qkv, const Attention& attention);

  Context& context_;
  const KvCache& cache_;
  HeadMultiplier head_multiplier_{context_};
  DeviceBuffer mean_squares_;  // For norms that span heads: this rank's, then every rank's.
};

}  // namespace relight::backend::gpu
