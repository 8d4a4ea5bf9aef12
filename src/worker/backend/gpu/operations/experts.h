#pragma once

#include "worker/backend/gpu/operations/linear.h"

namespace relight::backend::gpu {

// A mixture of experts as two grouped products. Routing stays on the device, so it can be captured.
// A step with more assignments than the buffers hold is taken in several passes.
class ExpertMixer final : public ExpertOperations {
 public:
  ExpertMixer(Context& context, Linear& linear) : context_(context), linear_(linear) {}

  Result<void> reserve(const Weights& weights);

  void mix(Activations out, Activations in, const Experts& experts) override;

 private:
  void apply(Rows out, Rows in, const Experts& experts, const Step& step);
  void run_shared_expert(Mixture& mixture, Rows in, const Experts& experts, const Step& step);
  // Returns a row for each assignment.
  Rows run_experts(Rows in, const Experts& experts, const Routing& routing, ExpertTiles tiles);
  void multiply_grouped(Rows out, Rows in, const PackedWeight& weight, Grouping grouping,
                        int32_t count);

  Context& context_;
  Linear& linear_;
  int32_t capacity_ = 0;  // The assignments of one pass.

  DeviceBuffer logits_;
  DeviceBuffer choices_;
  DeviceBuffer shares_;
  DeviceBuffer tiles_;
  DeviceBuffer members_;
  DeviceBuffer arranged_;
  DeviceBuffer products_;  // The gate and up, and then the down projection.
  DeviceBuffer activated_;
  DeviceBuffer shared_out_;
  DeviceBuffer shared_gate_;
};

}  // namespace relight::backend::gpu
