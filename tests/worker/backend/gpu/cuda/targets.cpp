#include "tests/worker/backend/targets.h"

#include "tests/support/results.h"
#include "tests/worker/backend/gpu/cards.h"
#include "worker/backend/gpu/cuda/cuda_device.h"
#include "worker/backend/gpu/cuda/runtime/card.h"

namespace relight::backend::test {
namespace {

// As VLLM_BATCH_INVARIANT=1 sets it up.
class SameBits final : public Device {
 public:
  DType preferred_dtype(DType stored) const override { return card_->preferred_dtype(stored); }
  Result<int64_t> memory_budget(double share) const override { return card_->memory_budget(share); }

  Result<std::unique_ptr<Backend>> make_backend(const BackendConfig& config,
                                                const BackendServices& services) override {
    BackendConfig changed = config;
    changed.batch_invariant = true;
    return card_->make_backend(changed, services);
  }

 private:
  std::unique_ptr<Device> card_ = must(open_cuda_device({}));
};

}  // namespace

Result<std::unique_ptr<Device>> open_gpu(int32_t rank) {
  return open_cuda_device({.local_index = rank});
}

int32_t count_gpus() { return must(cuda::count_cards()); }

bool gpu_is_invariant() { return false; }

// Activations have 16 bits, and a tolerance allows a few roundings of a row's largest value.
std::vector<Target> targets() {
  const auto open = [](int) { return must(open_cuda_device({})); };
  const auto open_same_bits = [](int) { return std::make_unique<SameBits>(); };
  return {{"cuda_bf16", open, DType::kBF16, 0.04, 0.04},
          {"cuda_f16", open, DType::kF16, 0.005, 0.005},
          {"cuda_same_bits", open_same_bits, DType::kF16, 0.005, 0.005, /*is_invariant=*/true}};
}

}  // namespace relight::backend::test
