// relight-worker-cuda: runs one rank of a model on an NVIDIA GPU.
//
// With --probe its exit status says whether there is a card to use, and with --doctor it prints its
// part of `relight doctor`.

#include <cstdlib>
#include <string_view>

#include "common/base/logging/log.h"
#include "worker/backend/gpu/cuda/cuda_device.h"
#include "worker/backend/gpu/cuda/doctor.h"
#include "worker/loop/run.h"

int main(int argc, char** argv) {
  using namespace relight;
  const std::string_view request = argc > 1 ? argv[1] : "";
  if (request == "--probe") {
    const Result<void> usable = backend::probe_cuda();
    if (!usable) log::error("{}", usable.error().message);
    return usable ? EXIT_SUCCESS : EXIT_FAILURE;
  }
  if (request == "--doctor") {
    Findings findings;
    backend::examine_cuda(findings);
    return findings.exit_status();
  }
  return worker::run(
      [](const backend::Placement& placement) { return backend::open_cuda_device(placement); });
}
