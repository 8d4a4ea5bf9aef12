#pragma once

#include <memory>

#include "worker/backend/backend.h"
#include "worker/backend/device.h"
#include "worker/backend/gpu/vendor/vendor.h"

namespace relight::backend::gpu {

// Stores weights and caches, plans steps and queues them, on any vendor's card.
Result<std::unique_ptr<Backend>> make_gpu_backend(const BackendConfig& config,
                                                  const BackendServices& services,
                                                  std::unique_ptr<Vendor> vendor);

}  // namespace relight::backend::gpu
