#include "common/base/files/private_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <system_error>

namespace relight {
namespace {

Error cannot_use(const std::string& name) {
  const bool is_full = errno == ENOSPC || errno == EDQUOT;
  Error error = errno_error("use " + name);
  error.kind = is_full ? ErrorKind::kUnavailable : ErrorKind::kConfiguration;
  return error;
}

Result<UniqueFd> make_private(UniqueFd fd, const std::string& name, mode_t mode) {
  struct stat status{};
  if (!fd || ::fstat(fd.get(), &status) != 0) return cannot_use(name);
  if (status.st_uid != ::geteuid()) return configuration_error("{} is another user's.", name);
  if ((status.st_mode & S_IFMT) != (mode & S_IFMT)) {
    return configuration_error("{} is not a file.", name);
  }
  if (status.st_mode != mode && ::fchmod(fd.get(), mode & ALLPERMS) != 0) return cannot_use(name);
  return fd;
}

}  // namespace

Result<UniqueFd> open_private_folder(const std::filesystem::path& path) {
  std::error_code failure;
  std::filesystem::create_directories(path.parent_path(), failure);
  if (failure) errno = failure.value();
  if (failure || (::mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST)) {
    return cannot_use(path.string());
  }
  UniqueFd fd(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  return make_private(std::move(fd), path.string(), S_IFDIR | S_IRWXU);
}

Result<UniqueFd> open_private_file(int folder, const std::string& name) {
  constexpr mode_t kMode = S_IRUSR | S_IWUSR;
  UniqueFd fd(::openat(folder, name.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, kMode));
  return make_private(std::move(fd), name, S_IFREG | kMode);
}

}  // namespace relight
