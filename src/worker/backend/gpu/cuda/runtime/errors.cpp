#include "worker/backend/gpu/cuda/runtime/errors.h"

namespace relight::backend::cuda {
namespace {

// Any failure ends the worker, so sticky errors need no list of their own.
ErrorKind kind_of(cudaError_t code) {
  switch (code) {
    case cudaErrorMemoryAllocation:
      return ErrorKind::kOutOfMemory;
    case cudaErrorECCUncorrectable:
    case cudaErrorNvlinkUncorrectable:
      return ErrorKind::kDeviceMemory;
    default:
      return ErrorKind::kDevice;
  }
}

}  // namespace

Result<void> check(cudaError_t code, std::string_view action) {
  if (code == cudaSuccess) return {};
  cudaGetLastError();  // It is reported here, and must not be blamed on a later launch.
  return make_error(kind_of(code), "CUDA cannot {}: {} (error {}).", action,
                    cudaGetErrorString(code), static_cast<int>(code));
}

// The driver and the runtime number their errors alike.
Result<void> check(CUresult code, std::string_view action) {
  return check(static_cast<cudaError_t>(code), action);
}

}  // namespace relight::backend::cuda
