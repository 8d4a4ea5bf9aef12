#include "commands/cli/program_folder.h"

#include <sys/auxv.h>

namespace relight::cli {

std::filesystem::path program_folder() {
  std::error_code ignored;  // Without /proc, the keeper is reported missing.
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
}

std::filesystem::path program_as_started() {
  std::error_code failure;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* as_started = reinterpret_cast<const char*>(::getauxval(AT_EXECFN));
  std::filesystem::path path = std::filesystem::absolute(as_started, failure);
  return std::filesystem::equivalent(path, "/proc/self/exe", failure)
             ? path
             : program_folder() / "relight";
}

}  // namespace relight::cli
