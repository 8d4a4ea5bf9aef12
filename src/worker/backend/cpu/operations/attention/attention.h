#pragma once

#include <vector>

#include "worker/backend/cpu/context.h"
#include "worker/backend/cpu/operations/attention/by_head.h"
#include "worker/backend/cpu/operations/attention/encoder_attention.h"
#include "worker/backend/cpu/operations/attention/paged_attention.h"
#include "worker/backend/cpu/operations/collectives.h"
#include "worker/backend/cpu/storage/kv_cache.h"

namespace relight::backend::cpu {

// The attention operations.
class Attender final : public AttentionOperations {
 public:
  Attender(Context& context, Multiplier& multiplier, Reducer& reducer)
      : context_(context), head_multiplier_(context, multiplier), reducer_(reducer) {}

  Result<void> allocate(const KvCache& cache);
  void prepare(const Batch& batch) { paged_.prepare(batch); }

  void rope_and_store_kv(Activations qkv, const Attention& attention) override;
  void paged_attention(Activations out, Activations qkv, const Attention& attention) override;
  void encoder_attention(Activations out, Activations qkv, const Attention& attention) override;
  void project_heads(Activations out, Activations in, const Weight& by_head) override;

 private:
  void normalize_across_heads(Rows qkv, const Attention& attention);
  void rope_and_store(Rows qkv, const Attention& attention, bool stores);

  Context& context_;
  HeadMultiplier head_multiplier_;
  Reducer& reducer_;
  PagedAttender paged_{context_};
  EncoderAttender encoder_{context_};
  const KvCache* cache_ = nullptr;
  std::vector<float> mean_squares_;  // Of each row's queries, and of its keys.
};

}  // namespace relight::backend::cpu
