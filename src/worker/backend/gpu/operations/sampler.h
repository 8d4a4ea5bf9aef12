#pragma once

#include "worker/backend/gpu/operations/linear.h"
#include "worker/backend/gpu/plan/draw_plan.h"
#include "worker/backend/gpu/storage/uploader.h"

namespace relight::backend::gpu {

// Where the device writes one step's answers, straight into host memory.
struct DrawOutput {
  PinnedBuffer results;
  PinnedBuffer tops;
};

// From hidden states to tokens. Logits never leave the device. Every tensor-parallel rank gathers
// them and draws the same tokens, so each can start the next step without being told.
class Sampler {
 public:
  Sampler(Context& context, Linear& linear);

  Result<void> reserve(int32_t hidden_width);
  Result<void> reserve_output(DrawOutput& output) const;

  const DrawLimits& limits() const { return limits_; }
  const Token* last_tokens() const { return last_tokens_.data<Token>(); }

  Result<void> draw(Rows hidden, const Head& head, const DrawPlan& plan, const DrawOutput& output);

 private:
  int32_t shard_width() const { return ceil_div(limits_.vocabulary, context_.config.tensor_ranks); }
  Rows compute_logits(Rows picked, const PackedWeight& head, int32_t count,
                      const Grouping& adapters);

  Context& context_;
  Linear& linear_;
  DrawLimits limits_;
  Uploader uploader_;
  DeviceBuffer last_tokens_;  // By slot.
  DeviceBuffer picked_;
  DeviceBuffer logits_;
  DeviceBuffer work_;  // The ranks' shards, and then the edited logits.
};

}  // namespace relight::backend::gpu
