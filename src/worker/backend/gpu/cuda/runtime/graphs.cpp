#include "worker/backend/gpu/cuda/runtime/graphs.h"

#include "worker/backend/gpu/cuda/runtime/errors.h"

namespace relight::backend::cuda {
namespace {

Result<cudaGraphExec_t> capture(Stream& stream, FunctionRef<void()> work) {
  // Not the global mode, which would forbid NCCL's threads their calls meanwhile.
  TRY(check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "capture a graph"));
  work();
  const Result<void> queued = stream.status();
  cudaGraph_t captured = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream, &captured);
  const Owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
  TRY(queued);
  TRY(check(ended, "capture a graph"));
  cudaGraphExec_t runnable = nullptr;
  TRY(check(cudaGraphInstantiate(&runnable, captured, 0), "instantiate a graph"));
  return runnable;
}

}  // namespace

Result<void> Graphs::run(GraphKey key, Stream& stream, FunctionRef<void()> work) {
  const auto [entry, is_new] = graphs_.try_emplace(key);
  if (is_new) {
    work();
    return {};
  }
  if (!entry->second) entry->second.reset(TRY(capture(stream, work)));
  return check(cudaGraphLaunch(entry->second.get(), stream), "launch a graph");
}

}  // namespace relight::backend::cuda
