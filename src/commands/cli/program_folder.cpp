#include "commands/cli/program_folder.h"

namespace relight::cli {

std::filesystem::path program_folder() {
  std::error_code ignored;  // Without /proc, the keeper is reported missing.
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
}

}  // namespace relight::cli
