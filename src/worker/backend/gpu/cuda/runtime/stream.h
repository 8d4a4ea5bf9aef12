#pragma once

#include <cuda_runtime.h>

#include <memory>
#include <type_traits>

#include "common/base/result.h"

namespace relight::backend::cuda {

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { kDestroy(handle); }
};

// Owns one of the runtime's handles.
template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

// The one queue of a back end's work. Operations return nothing, so it remembers the first failure.
class Stream {
 public:
  static Result<Stream> create();

  operator cudaStream_t() const { return handle_.get(); }

  void note(const Result<void>& result) {
    if (status_ && !result) status_ = result;
  }
  // Covers all that has been queued, though not what may go wrong once it runs.
  Result<void> status();

  // These wait for the device, so they have no place in a step.
  Result<void> finish();
  Result<void> copy_now(void* to, const void* from, size_t bytes);

 private:
  explicit Stream(cudaStream_t handle) : handle_(handle) {}

  Owned<cudaStream_t, cudaStreamDestroy> handle_;
  Result<void> status_;
};

// A place in a stream. Until it is first recorded, it counts as passed.
class Event {
 public:
  Result<void> record(cudaStream_t stream);
  Result<bool> has_passed() const;

 private:
  Owned<cudaEvent_t, cudaEventDestroy> handle_;
};

}  // namespace relight::backend::cuda
