#include "commands/cli/doctor.h"

#include <unistd.h>

#include <filesystem>

#include "commands/cli/program_folder.h"
#include "common/base/findings.h"
#include "common/base/machine.h"
#include "common/base/numeric.h"
#include "common/ipc/process.h"
#include "common/ipc/programs.h"

namespace relight::cli {
namespace {

namespace fs = std::filesystem;

bool is_present(const fs::path& path) {
  std::error_code unreadable;
  return fs::exists(path, unreadable);
}

void examine_memory(Findings& findings) {
  const MemoryLimits limits = memory_limits();
  const bool is_limited = limits.total < ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  const std::string text = fmt::format(
      "{:.1f} GiB available of {} {:.1f} GiB.", static_cast<double>(limits.available) / kGiB,
      is_limited ? "the container's" : "the machine's", static_cast<double>(limits.total) / kGiB);
  if (limits.available >= kGiB) return findings.fine("Memory", text);
  findings.note("Memory", text + " Few models fit: raise the limit, or stop other programs.");
}

// The front links no back end, so each worker program examines its own device. Returns whether it
// found nothing wrong.
bool ask_worker(Findings& findings, const fs::path& program) {
  constexpr std::chrono::seconds kPatience(90);
  const auto worker = ipc::ProcessTree::start({.program = program, .arguments = {"--doctor"}});
  if (!worker) {
    findings.problem("Programs", worker.error().message);
    return false;
  }
  const std::optional<int> status = worker->await_exit_status(kPatience);
  if (!status) {
    findings.problem("Programs",
                     fmt::format("{} did not answer in {} s. If the driver's own tools hang too, "
                                 "the machine needs a restart.",
                                 program.string(), kPatience.count()));
  } else if (*status > 1) {
    findings.problem("Programs", fmt::format("{} ended with status {}. Build or install it again.",
                                             program.string(), *status));
  }
  return status == 0;
}

}  // namespace

Result<int> run_doctor(options::Arguments arguments) {
  const options::Syntax syntax{
      .usage = "relight doctor",
      .summary =
          "Checks that this machine can run Relight. It exits with 1 if it finds a problem."};
  if (!TRY(options::parse_command_line(syntax, arguments))) return 0;

  const fs::path folder = program_folder();
  const fs::path cpu_worker = folder / ipc::worker_program(ipc::DeviceKind::kCpu);
  Findings findings;
  for (const fs::path& program :
       {folder / ipc::kFrontProgram, folder / ipc::kKeeperProgram, cpu_worker}) {
    if (is_present(program)) continue;
    findings.problem("Programs", fmt::format("{} is missing. Run `make`, or install Relight again.",
                                             program.string()));
  }
  examine_memory(findings);
  bool workers_are_well = true;
  for (const ipc::DeviceFacts& device : ipc::kDevices) {
    if (is_present(folder / device.worker)) {
      workers_are_well &= ask_worker(findings, folder / device.worker);
    } else if (device.kind == ipc::DeviceKind::kCuda && is_present("/proc/driver/nvidia")) {
      findings.problem("GPU",
                       "There is an NVIDIA driver, but this build has no CUDA. Run `make cuda`.");
    } else if (device.is_gpu) {
      findings.note("GPU", fmt::format("This build lacks --device {}. `{}` adds it.", device.name,
                                       device.build_command));
    }
  }
  return workers_are_well ? findings.exit_status() : 1;
}

}  // namespace relight::cli
