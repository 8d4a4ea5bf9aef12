#include "worker/backend/gpu/cuda/kernels/signals.h"
#include "worker/backend/gpu/cuda/kernels/threads.cuh"

namespace relight::backend::cuda {
namespace {

__global__ void advance_kernel(Heartbeat heartbeat) { beat(heartbeat); }

__global__ void write_kernel(volatile int32_t* address) { *address = 1; }

__global__ void spin_kernel(const volatile uint64_t* count) {
  const uint64_t start = *count;
  while (*count == start) {
  }
}

}  // namespace

const void* any_kernel() { return reinterpret_cast<const void*>(advance_kernel); }

void advance(Heartbeat heartbeat, cudaStream_t stream) {
  launch(advance_kernel, {dim3(1)}, stream, heartbeat);
}

void write_to_unmapped_address(cudaStream_t stream) {
  launch(write_kernel, {dim3(1)}, stream, reinterpret_cast<int32_t*>(256));
}

void spin_forever(Heartbeat heartbeat, cudaStream_t stream) {
  launch(spin_kernel, {dim3(1)}, stream, heartbeat.count);
}

}  // namespace relight::backend::cuda
