#include "common/ipc/program.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>

#include "common/ipc/lending/estate.h"

namespace relight::ipc {
namespace {

std::string stamp_of(int fd) {
  struct stat status{};
  ::fstat(fd, &status);
  return fmt::format("{} {} {}", status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
}

}  // namespace

Result<Program> Program::open(const std::filesystem::path& path) {
  UniqueFd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file && errno != ENOENT) return errno_error("read " + path.string());
  return adopt(path, std::move(file));
}

Result<Program> Program::open(const std::filesystem::path& path, Estate& estate) {
  const std::string name = "programs/" + path.string();
  if (std::optional<std::string> stamp = TRY(estate.read(name + ".stamp"))) {
    Program program = adopt(path, TRY(estate.find(name)));
    program.first_stamp_ = *std::move(stamp);
    return program;
  }
  Program program = TRY(open(path));
  if (program.file_) TRY(estate.keep(name, program.fd()));
  TRY(estate.write(name + ".stamp", program.first_stamp_));
  return program;
}

Program Program::adopt(std::filesystem::path path, UniqueFd file) {
  Program program;
  program.path_ = std::move(path);
  program.file_ = std::move(file);
  program.first_stamp_ = stamp_of(program.fd());
  return program;
}

Result<void> Program::check_unchanged() const {
  if (file_ && stamp_of(fd()) == first_stamp_) return {};
  return configuration_error("{} is missing, or has been overwritten since the server started.",
                             path_.string());
}

}  // namespace relight::ipc
