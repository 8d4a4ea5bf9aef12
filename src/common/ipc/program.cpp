#include "common/ipc/program.h"

#include <fcntl.h>

#include <cerrno>

namespace relight::ipc {

Result<Program> Program::open(const std::filesystem::path& path) {
  UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && errno != ENOENT) return errno_error("read " + path.string());
  return adopt(path, std::move(file));
}

Program Program::adopt(std::filesystem::path path, UniqueFd file) {
  Program program;
  program.path_ = std::move(path);
  program.file_ = std::move(file);
  ::fstat(program.fd(), &program.first_status_);
  return program;
}

Result<void> Program::check_unchanged() const {
  struct stat status{};
  ::fstat(fd(), &status);
  if (file_ && status.st_size == first_status_.st_size &&
      status.st_mtim.tv_sec == first_status_.st_mtim.tv_sec &&
      status.st_mtim.tv_nsec == first_status_.st_mtim.tv_nsec) {
    return {};
  }
  return configuration_error("{} is missing, or has been overwritten since the server started.",
                             path_.string());
}

}  // namespace relight::ipc
