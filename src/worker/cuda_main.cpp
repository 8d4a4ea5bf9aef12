// relight-worker-cuda: runs one rank of a model on an NVIDIA GPU.

#include "worker/backend/gpu/cuda/cuda_device.h"
#include "worker/backend/gpu/cuda/doctor.h"
#include "worker/loop/gpu_main.h"

int main(int argc, char** argv) {
  using namespace relight::backend;
  return relight::worker::run_on_gpu(
      argc, argv, probe_cuda, examine_cuda,
      [](const Placement& placement) { return open_cuda_device(placement); });
}
