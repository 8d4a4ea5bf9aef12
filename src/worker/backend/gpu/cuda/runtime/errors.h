#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

#include <string_view>

#include "common/base/result.h"

namespace relight::backend::cuda {

// "CUDA cannot <action>: <why>." The kind tells the supervisor whether memory can still be trusted.
Result<void> check(cudaError_t code, std::string_view action);
Result<void> check(CUresult code, std::string_view action);

}  // namespace relight::backend::cuda
