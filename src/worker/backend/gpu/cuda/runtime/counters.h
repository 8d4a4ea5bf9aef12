#pragma once

#include "common/base/progress.h"
#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/gpu/cuda/runtime/stream.h"
#include "worker/backend/gpu/storage/buffers.h"

namespace relight::backend::cuda {

// Lets kernels advance a rank's counters in the page that its keeper reads. A graph runs no host
// code, and a host that is waiting knows nothing of how far the device has come.
class DeviceCounters {
 public:
  static Result<DeviceCounters> attach(Progress& progress, Memory& memory, Stream& stream);

  Heartbeat work;
  Heartbeat collectives;

 private:
  Owned<void*, cudaHostUnregister> registered_;
  DeviceBuffer counts_;
};

}  // namespace relight::backend::cuda
