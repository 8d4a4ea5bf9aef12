// relight-worker: runs one rank of a model on the CPU.

#include "backend/cpu/cpu_device.h"
#include "worker/run.h"

int main() {
  return relight::worker::run([](const relight::backend::Placement& placement) {
    return relight::backend::open_cpu_device(placement);
  });
}
