#pragma once

#include <memory>
#include <string_view>

#include "worker/backend/cpu/kernels/kernels.h"
#include "worker/backend/cpu/thread_pool.h"
#include "worker/backend/device.h"

namespace relight::backend::cpu {

// What a device lends to its back ends.
struct Processor {
  std::string_view title;
  Kernels kernels;
  ThreadPool pool;
};

Result<std::unique_ptr<Backend>> make_cpu_backend(Processor& processor, const BackendConfig& config,
                                                  const BackendServices& services);

}  // namespace relight::backend::cpu
