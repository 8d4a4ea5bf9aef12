#include "tests/worker/backend/targets.h"

#include "tests/support/results.h"
#include "worker/backend/gpu/cuda/cuda_device.h"

namespace relight::backend::test {

// Activations have 16 bits, and a tolerance allows a few roundings of a row's largest value.
std::vector<Target> targets() {
  const auto open = [](int) { return must(open_cuda_device({})); };
  return {{"cuda_bf16", open, DType::kBF16, 0.04, 0.04},
          {"cuda_f16", open, DType::kF16, 0.005, 0.005}};
}

}  // namespace relight::backend::test
