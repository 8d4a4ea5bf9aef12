#pragma once

#include "worker/backend/gpu/context.h"
#include "worker/backend/gpu/storage/kv_cache.h"

namespace relight::backend::gpu {

class Scanner final : public RecurrentOperations {
 public:
  Scanner(Context& context, const KvCache& cache) : context_(context), cache_(cache) {}

  Result<void> reserve();

  void convolve(Activations out, Activations in, const Convolution& convolution) override;
  void scan(Activations out, Activations qkv, Activations controls,
            const Recurrence& recurrence) override;
  void gated_norm(Activations values, Activations gates, const GatedNorm& norm) override;

 private:
  Context& context_;
  const KvCache& cache_;
  DeviceBuffer my_squares_;
  DeviceBuffer all_squares_;
};

}  // namespace relight::backend::gpu
