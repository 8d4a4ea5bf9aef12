#pragma once

#include "worker/backend/cache_layout.h"
#include "worker/backend/gpu/cuda/context.h"

namespace relight::backend::cuda {

// Hopper's attention against our plain kernel: a first prompt, and a later part of another.
Result<void> try_hopper_attention(Workbench& bench, const Context& context, const KvShape& shape);

}  // namespace relight::backend::cuda
