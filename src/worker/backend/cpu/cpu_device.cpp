#include "worker/backend/cpu/cpu_device.h"

#include <algorithm>

#include "common/base/machine.h"
#include "worker/backend/cpu/cpu_backend.h"
#include "worker/backend/cpu/paths.h"

namespace relight::backend {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(const cpu::Path& path, const Placement& placement)
      : processor_{path.title, path.kernels(), cpu::ThreadPool(placement.cpus)},
        local_workers_(placement.local_workers) {}

  DType preferred_dtype(DType stored) const override {
    return stored == DType::kF32 || stored == DType::kF16 ? stored : DType::kBF16;
  }

  // The share is of what is free, because a host's memory, unlike a GPU's, has other users.
  Result<int64_t> memory_budget(double utilization) const override {
    const auto available = static_cast<double>(memory_limits().available);
    return static_cast<int64_t>(available * utilization / local_workers_);
  }

  Result<std::unique_ptr<Backend>> make_backend(const BackendConfig& config,
                                                const BackendServices& services) override {
    return cpu::make_cpu_backend(processor_, config, services);
  }

 private:
  cpu::Processor processor_;
  int32_t local_workers_;
};

}  // namespace

Result<std::unique_ptr<Device>> open_cpu_device(const Placement& placement) {
  return std::make_unique<CpuDevice>(TRY(cpu::choose_path()), placement);
}

Result<std::string_view> cpu_path_name() { return TRY(cpu::choose_path()).title; }

}  // namespace relight::backend
