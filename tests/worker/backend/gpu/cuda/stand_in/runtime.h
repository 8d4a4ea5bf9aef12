#pragma once

// A stand-in for the CUDA runtime, behind NVIDIA's own headers. It is as lazy as CUDA may be: work
// runs only while the host waits or asks, so a buffer that is reused too early shows.

#include <cuda_runtime.h>

#include <atomic>
#include <cstdint>
#include <functional>

namespace relight::stand_in {

inline constexpr int kCards = 4;
inline constexpr int64_t kCardBytes = int64_t{16} << 30;

// 89, unless RELIGHT_STAND_IN_CAPABILITY says otherwise: Hopper's trials would slow every test.
int capability();

// Ways in which a real card or library might differ from what is expected of it.
enum class Quirk : uint8_t {
  kNone,
  kWrongSums,       // From Hopper's kernels, and from cuBLASLt in FP8.
  kOldCublas,       // It has no vectors of scales.
  kUnsteadyCublas,  // Even one algorithm sums in an order that depends on the batch.
};

inline std::atomic<Quirk> quirk = Quirk::kNone;
inline std::atomic<int> hopper_launches = 0;

inline bool has(Quirk wanted) { return quirk == wanted; }
inline float error_factor() { return has(Quirk::kWrongSums) ? 1.25F : 1; }

// Returns false to be tried again later, which holds up the stream.
using Work = std::function<bool()>;

// It joins the graph, if the stream is being captured.
void enqueue(cudaStream_t stream, Work work);

void launch(const cudaLaunchConfig_t& config, const void* kernel, std::function<void()> thread);

}  // namespace relight::stand_in
