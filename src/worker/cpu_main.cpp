// relight-worker: runs one rank of a model on the CPU.
//
// With --doctor it prints its part of `relight doctor`.

#include <string_view>

#include "common/base/findings.h"
#include "common/base/machine.h"
#include "worker/backend/cpu/cpu_device.h"
#include "worker/loop/run.h"

namespace relight {
namespace {

int examine_cpu() {
  Findings findings;
  const Result<std::string_view> path = backend::cpu_path_name();
  if (!path) {
    findings.problem("CPU", path.error().message);
  } else if (*path == "portable") {
    findings.note("CPU", "Only the slow, portable kernels will run. AVX2 or AVX-512 would help.");
  } else {
    findings.fine("CPU", fmt::format("{} kernels on {} CPUs.", *path, usable_cpu_count()));
  }
  return findings.exit_status();
}

}  // namespace
}  // namespace relight

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "--doctor") return relight::examine_cpu();
  return relight::worker::run([](const relight::backend::Placement& placement) {
    return relight::backend::open_cpu_device(placement);
  });
}
