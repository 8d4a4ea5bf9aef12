#include "worker/backend/gpu/cuda/runtime/stream.h"

#include "worker/backend/gpu/cuda/runtime/errors.h"

namespace relight::backend::cuda {

Result<Stream> Stream::create() {
  cudaStream_t handle = nullptr;
  TRY(check(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking), "create a stream"));
  return Stream(handle);
}

Result<void> Stream::status() {
  const cudaError_t code = cudaGetLastError();
  if (code != cudaErrorNotReady) note(check(code, "launch a kernel"));
  return status_;
}

Result<void> Stream::finish() {
  TRY(status());
  return check(cudaStreamSynchronize(*this), "finish its work");
}

Result<void> Stream::copy_now(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return {};
  TRY(check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, *this), "copy memory"));
  return finish();
}

Result<void> Event::record(cudaStream_t stream) {
  if (!handle_) {
    cudaEvent_t handle = nullptr;
    TRY(check(cudaEventCreateWithFlags(&handle, cudaEventDisableTiming), "create an event"));
    handle_.reset(handle);
  }
  return check(cudaEventRecord(handle_.get(), stream), "record an event");
}

Result<bool> Event::has_passed() const {
  const cudaError_t code = handle_ ? cudaEventQuery(handle_.get()) : cudaSuccess;
  if (code == cudaErrorNotReady) return false;
  TRY(check(code, "finish a step"));
  return true;
}

}  // namespace relight::backend::cuda
