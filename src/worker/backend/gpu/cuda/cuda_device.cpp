#include "worker/backend/gpu/cuda/cuda_device.h"

#include "worker/backend/gpu/cuda/runtime/errors.h"
#include "worker/backend/gpu/cuda/vendor/memory.h"
#include "worker/backend/gpu/cuda/vendor/vendor.h"
#include "worker/backend/gpu/cuda/warm_up.h"
#include "worker/backend/gpu/gpu_backend.h"

namespace relight::backend {
namespace cuda {
namespace {

class CudaDevice final : public Device {
 public:
  CudaDevice(Card card, Blas blas) : card_(std::move(card)), blas_(std::move(blas)) {}

  DType preferred_dtype(DType stored) const override {
    return stored == DType::kF16 ? DType::kF16 : DType::kBF16;
  }

  Result<int64_t> memory_budget(double utilization) const override {
    size_t free = 0;
    size_t total = 0;
    TRY(check(cudaMemGetInfo(&free, &total), "measure its memory"));
    return card_budget({static_cast<int64_t>(total), static_cast<int64_t>(free)}, utilization,
                       kAllowances);
  }

  Result<std::unique_ptr<Backend>> make_backend(const BackendConfig& config,
                                                const BackendServices& services) override {
    if (config.dtype == DType::kF32) {
      return configuration_error(
          "--dtype float32 is not offered on CUDA. Use bfloat16 or float16, or --device cpu.");
    }
    return make_gpu_backend(config, services,
                            make_vendor(TRY(Context::create(config, services, card_, blas_))));
  }

 private:
  Card card_;
  Blas blas_;
};

}  // namespace
}  // namespace cuda

Result<std::unique_ptr<Device>> open_cuda_device(const Placement& placement) {
  // Every rank then gives the same answer if the host has too few cards.
  TRY(cuda::find_card(placement.local_workers - 1));
  cuda::Card card = TRY(cuda::find_card(placement.local_index));
  TRY(cuda::check(cudaSetDevice(card.ordinal), "open the GPU"));
  cuda::Blas blas = TRY(cuda::Blas::create());
  TRY(cuda::warm_up(card, blas));
  return std::make_unique<cuda::CudaDevice>(std::move(card), std::move(blas));
}

Result<void> probe_cuda() {
  TRY(cuda::find_card(0));
  return {};
}

}  // namespace relight::backend
