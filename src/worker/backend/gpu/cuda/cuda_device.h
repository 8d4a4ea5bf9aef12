#pragma once

#include <memory>

#include "common/base/result.h"
#include "worker/backend/device.h"

namespace relight::backend {

// Creates the context on the placement's card and loads cuBLASLt, which is the slow part of
// starting a worker. The device must outlive its back ends.
Result<std::unique_ptr<Device>> open_cuda_device(const Placement& placement);

// Whether the first card is one that Relight can use. It is quick, and creates no context.
Result<void> probe_cuda();

}  // namespace relight::backend
