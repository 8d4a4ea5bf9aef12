#pragma once

// Runs a kernel on the CPU: one block at a time, and each of its threads as a fiber. A warp runs as
// far ahead of the others as barriers allow, and lanes and blocks change their order from launch to
// launch, so that a missing barrier shows.

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <functional>

// NOLINTBEGIN(readability-identifier-naming): these are CUDA's names.
extern uint3 threadIdx;
extern uint3 blockIdx;
extern dim3 blockDim;
extern dim3 gridDim;
// NOLINTEND(readability-identifier-naming)

namespace relight::stand_in {

inline constexpr int kLanes = 32;
inline constexpr size_t kMaxSharedBytes = size_t{99} * 1024;

// A block finds it full of NaNs, and AddressSanitizer guards what it did not ask for.
extern uint8_t shared_memory[kMaxSharedBytes];

// Returns false if a thread touched the first page of addresses, as --inject-fault makes one do.
bool run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

int lane();

// Returns whether any thread gave true.
bool meet_block(bool flag);

inline constexpr size_t kMaxOfferBytes = 64;

// Every lane of the warp offers some bytes. Returns all offers, kMaxOfferBytes apart, which last
// until this lane's next call.
const std::byte* meet_warp(const void* offer, size_t bytes);

template <typename T>
class Offers {
 public:
  static_assert(sizeof(T) <= kMaxOfferBytes && sizeof(T) % sizeof(uint32_t) == 0);

  explicit Offers(const T& mine) : all_(meet_warp(&mine, sizeof(T))) {}
  const T& operator[](int lane) const {
    return *reinterpret_cast<const T*>(all_ + lane * kMaxOfferBytes);
  }

 private:
  const std::byte* all_;
};

// The tensor cores' product, as backend/cuda/kernels/intrinsics.cuh describes it.
void multiply_tiles(bool is_bf16, float* c, const uint32_t* a, uint32_t b0, uint32_t b1);

}  // namespace relight::stand_in
