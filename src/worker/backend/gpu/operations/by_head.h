#pragma once

#include "worker/backend/gpu/storage/weights.h"

namespace relight::backend::gpu {

// Multiplies each head of a row by a matrix of its own: a grouped product whose members are heads.
class HeadMultiplier {
 public:
  explicit HeadMultiplier(Context& context) : context_(context) {}

  Result<void> reserve(const Weights& weights);

  void apply(Rows out, Rows in, const PackedWeight& weight, int32_t count);

 private:
  Context& context_;
  DeviceBuffer tiles_;
  DeviceBuffer members_;
};

}  // namespace relight::backend::gpu
