#pragma once

#include <memory>

#include "worker/backend/backend.h"
#include "worker/backend/gpu/cuda/context.h"

namespace relight::backend::cuda {

Result<std::unique_ptr<Backend>> make_cuda_backend(std::unique_ptr<Context> context);

}  // namespace relight::backend::cuda
