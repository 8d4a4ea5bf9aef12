#pragma once

#include <optional>

#include "worker/backend/gpu/cuda/context.h"

namespace relight::backend::cuda {

// Attention to the KV cache: FlashInfer's where it is built for the head size, and otherwise ours.
class PagedAttention {
 public:
  explicit PagedAttention(Context& context) : context_(context) {}

  Result<void> reserve(const KvShape& kv);

  // What a step's plan needs to know, if FlashInfer is used.
  const std::optional<AttentionShape>& shape() const { return shape_; }

  void apply(Rows out, Rows qkv, const Attention& attention, const KvLayer& kv, const Step& step);

 private:
  Context& context_;
  std::optional<AttentionShape> shape_;
  DeviceBuffer chunk_outputs_;
  DeviceBuffer chunk_log_sums_;
};

}  // namespace relight::backend::cuda
