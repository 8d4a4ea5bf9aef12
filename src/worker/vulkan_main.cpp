// relight-worker-vulkan: runs one rank of a model on a GPU through Vulkan.

#include "worker/backend/gpu/vulkan/doctor.h"
#include "worker/backend/gpu/vulkan/vulkan_device.h"
#include "worker/loop/gpu_main.h"

int main(int argc, char** argv) {
  using namespace relight::backend;
  return relight::worker::run_on_gpu(
      argc, argv, probe_vulkan, examine_vulkan,
      [](const Placement& placement) { return open_vulkan_device(placement); });
}
