#include "worker/backend/gpu/cuda/runtime/counters.h"

#include <array>
#include <cstddef>

#include "worker/backend/gpu/cuda/runtime/errors.h"

namespace relight::backend::cuda {

Result<DeviceCounters> DeviceCounters::attach(Progress& progress, Memory& memory, Stream& stream) {
  DeviceCounters counters;
  const cudaError_t outcome = cudaHostRegister(&progress, sizeof(progress), cudaHostRegisterMapped);
  if (outcome == cudaErrorHostMemoryAlreadyRegistered) {
    cudaGetLastError();  // A vision tower's back end, which outlives this one, has done it.
  } else {
    TRY(check(outcome, "map the progress counters"));
    counters.registered_.reset(&progress);
  }
  void* mapped = nullptr;
  TRY(check(cudaHostGetDevicePointer(&mapped, &progress, 0), "map the progress counters"));
  const auto word_at = [&](size_t offset) {
    return reinterpret_cast<uint64_t*>(static_cast<std::byte*>(mapped) + offset);
  };

  // The device counts in its own memory, so that it only ever writes across the bus.
  const std::array<uint64_t, 2> start = {progress.device_work, progress.collectives};
  TRY(counters.counts_.reserve(memory, sizeof(start)));
  auto* counts = counters.counts_.data<uint64_t>();
  TRY(stream.copy_now(counts, start.data(), sizeof(start)));
  counters.work = {counts, word_at(offsetof(Progress, device_work))};
  counters.collectives = {counts + 1, word_at(offsetof(Progress, collectives))};
  return counters;
}

}  // namespace relight::backend::cuda
