#pragma once

#include <memory>
#include <string_view>

#include "common/base/result.h"
#include "worker/backend/device.h"

namespace relight::backend {

// Starts one thread for each of the placement's CPUs but the first, which is left to the calling
// thread. That thread makes every later call, and the device must outlive its back ends.
Result<std::unique_ptr<Device>> open_cpu_device(const Placement& placement);

// The kernels that a worker would run here, as people call them: "AVX2". It fails if
// RELIGHT_CPU_ISA names a path that does not exist or that this CPU cannot run.
Result<std::string_view> cpu_path_name();

}  // namespace relight::backend
