#pragma once

// A stand-in for the CUDA runtime, behind NVIDIA's own headers. It is as lazy as CUDA may be: work
// runs only while the host waits or asks, so a buffer that is reused too early shows.

#include <cuda_runtime.h>

#include <cstdint>
#include <functional>

namespace relight::stand_in {

inline constexpr int kCards = 4;
inline constexpr int64_t kCardBytes = int64_t{16} << 30;

// Returns false to be tried again later, which holds up the stream.
using Work = std::function<bool()>;

// It joins the graph, if the stream is being captured.
void enqueue(cudaStream_t stream, Work work);

void launch(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread);

}  // namespace relight::stand_in
