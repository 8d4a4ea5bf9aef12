#pragma once

#include <map>

#include "common/base/function_ref.h"
#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/gpu/cuda/runtime/stream.h"
#include "worker/backend/gpu/plan/step_plan.h"

namespace relight::backend::cuda {

// A shape runs eagerly the first time and is captured the second. So neither start-up nor recovery
// waits for captures, and what libraries do on first use happens outside one.
class Graphs {
 public:
  // Queues what `work` would.
  Result<void> run(GraphKey key, Stream& stream, FunctionRef<void()> work);

  // For when an address that they hold changes. None may be running.
  void clear() { graphs_.clear(); }

 private:
  std::map<GraphKey, Owned<cudaGraphExec_t, cudaGraphExecDestroy>> graphs_;
};

}  // namespace relight::backend::cuda
