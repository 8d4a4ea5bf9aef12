#pragma once

#include "common/base/result.h"
#include "common/base/tensors/matrix_source.h"
#include "worker/backend/device.h"

namespace relight::backend {

// The best of several short runs on all of a placement's threads.
struct CpuPeaks {
  double bytes_per_second = 0;  // Reading a buffer far larger than the caches.
  // The multiply-add that the chosen path uses for these weights, from registers. It counts as two.
  double ops_per_second = 0;
};

// Takes about a second, and pins the calling thread as open_cpu_device does.
Result<CpuPeaks> measure_cpu_peaks(const Placement& placement, DType dtype, Encoding encoding);

}  // namespace relight::backend
