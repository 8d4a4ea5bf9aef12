#include "worker/backend/gpu/cuda/runtime/card.h"

#include "common/base/numeric.h"
#include "worker/backend/gpu/cuda/runtime/errors.h"

namespace relight::backend::cuda {
namespace {

constexpr int32_t kOldestCapability = 80;
// Within one major version of CUDA, an older driver runs what a newer toolkit built.
constexpr int32_t kBuiltMajor = CUDART_VERSION / 1000;

Result<void> check_features(const Card& card, int compute_mode) {
  if (card.capability < kOldestCapability) {
    return configuration_error(
        "{} is too old: Relight needs compute capability 8.0 (Ampere). Choose another card with "
        "CUDA_VISIBLE_DEVICES, or use --device cpu.",
        card.describe());
  }
  if (compute_mode != cudaComputeModeDefault) {
    return configuration_error(
        "{} admits at most one process, and a worker has a standby. Run `nvidia-smi "
        "--compute-mode=DEFAULT`.",
        card.describe());
  }
  int exports = 0;
  TRY(check(
      card.driver.cuDeviceGetAttribute(
          &exports, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED, card.ordinal),
      "describe the card"));
  if (exports == 0) {
    return configuration_error(
        "{} cannot share its memory between processes, which is how weights outlive a worker. Use "
        "NVIDIA's own Linux driver, or --device cpu.",
        card.describe());
  }
  return {};
}

}  // namespace

std::string Card::describe() const {
  return fmt::format("{} (GPU {}, compute capability {}.{}, {:.0f} GiB)", name, ordinal,
                     capability / 10, capability % 10, static_cast<double>(memory) / kGiB);
}

Result<int32_t> driver_version() {
  int version = 0;
  if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0) {
    return configuration_error(
        "There is no NVIDIA driver here: install one (in a container, pass --gpus all), or use "
        "--device cpu.");
  }
  if (version / 1000 < kBuiltMajor) {
    return configuration_error(
        "The NVIDIA driver runs CUDA {}.{} at most, and this build needs CUDA {}: install driver "
        "{} "
        "or later.",
        version / 1000, version % 1000 / 10, kBuiltMajor, kBuiltMajor == 12 ? 535 : 580);
  }
  return version;
}

Result<int32_t> count_cards() {
  TRY(driver_version());
  int count = 0;
  const cudaError_t code = cudaGetDeviceCount(&count);
  if (code == cudaErrorNoDevice || (code == cudaSuccess && count == 0)) {
    return configuration_error(
        "The NVIDIA driver shows no GPU: check CUDA_VISIBLE_DEVICES and `nvidia-smi`, or use "
        "--device cpu.");
  }
  TRY(check(code, "list the GPUs"));
  return count;
}

Result<Card> find_card(int32_t ordinal) {
  if (const int32_t count = TRY(count_cards()); ordinal >= count) {
    return configuration_error(
        "Each worker needs a GPU of its own, and this host shows only {}. Lower the parallel "
        "sizes, or check CUDA_VISIBLE_DEVICES.",
        count);
  }
  cudaDeviceProp properties{};
  TRY(check(cudaGetDeviceProperties(&properties, ordinal), "describe the card"));
  int compute_mode = 0;
  TRY(check(cudaDeviceGetAttribute(&compute_mode, cudaDevAttrComputeMode, ordinal),
            "describe the card"));
  Card card{.ordinal = ordinal,
            .name = properties.name,
            .capability = properties.major * 10 + properties.minor,
            .multiprocessors = properties.multiProcessorCount,
            .memory = static_cast<int64_t>(properties.totalGlobalMem)};
  card.driver = TRY(open_driver());
  TRY(check_features(card, compute_mode));
  return card;
}

}  // namespace relight::backend::cuda
