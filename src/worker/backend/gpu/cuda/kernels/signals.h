#pragma once

// Kernels that compute nothing.

#include <cuda_runtime.h>

#include "worker/backend/gpu/cuda/kernels/views.h"

namespace relight::backend::cuda {

// One of ours, by which the driver can find their module.
const void* any_kernel();

void advance(Heartbeat heartbeat, cudaStream_t stream);

void write_to_unmapped_address(cudaStream_t stream);

// Waits for the counter to advance, which only later kernels would make it do.
void spin_forever(Heartbeat heartbeat, cudaStream_t stream);

}  // namespace relight::backend::cuda
