#include "worker/loop/tiers/disk_room.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/base/numeric.h"

namespace relight::worker {
namespace {

// The smaller of these stays free, for logs and for other programs.
constexpr int64_t kSparedBytes = kGiB;
constexpr int64_t kDiskBytesPerSpared = 20;

struct CacheFile {
  std::pair<int64_t, int64_t> modified;
  std::string name;
  int64_t bytes = 0;
};

UniqueFd reopen_folder(int folder) {
  return UniqueFd(::openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
}

Result<std::vector<CacheFile>> list_cache_files(int folder) {
  const auto close = [](DIR* listing) { ::closedir(listing); };
  const std::unique_ptr<DIR, decltype(close)> listing(::fdopendir(reopen_folder(folder).release()),
                                                      close);
  if (!listing) return errno_error("list the folder");
  std::vector<CacheFile> files;
  while (const dirent* entry = ::readdir(listing.get())) {
    const std::string name = entry->d_name;
    struct stat status{};
    if (name.ends_with(kDiskFileSuffix) &&
        ::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0 &&
        S_ISREG(status.st_mode)) {
      files.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec}, name, status.st_size});
    }
  }
  std::ranges::sort(files, {}, &CacheFile::modified);
  return files;
}

bool remove_unless_locked(int folder, const std::string& name) {
  const UniqueFd file(::openat(folder, name.c_str(), O_RDWR | O_NOFOLLOW | O_CLOEXEC));
  return file && ::flock(file.get(), LOCK_EX | LOCK_NB) == 0 &&
         ::unlinkat(folder, name.c_str(), 0) == 0;
}

Result<int64_t> spare_bytes(int folder) {
  struct statvfs disk{};
  if (::fstatvfs(folder, &disk) != 0) return errno_error("measure the disk");
  const auto total = static_cast<int64_t>(disk.f_blocks * disk.f_frsize);
  return static_cast<int64_t>(disk.f_bavail * disk.f_frsize) -
         std::min(kSparedBytes, total / kDiskBytesPerSpared);
}

}  // namespace

Result<UniqueFd> make_room(int folder, int64_t bytes, int64_t limit) {
  // A descriptor of its own, or the keeper's copy would hold the lock of a worker that died.
  UniqueFd turn = reopen_folder(folder);
  if (!turn) return errno_error("open the folder");
  ::flock(turn.get(), LOCK_EX);  // Some network file systems cannot lock a folder.

  const std::vector<CacheFile> files = TRY(list_cache_files(folder));
  int64_t within_limit = limit;
  for (const CacheFile& file : files) within_limit -= file.bytes;
  int64_t on_disk = TRY(spare_bytes(folder));
  for (const CacheFile& file : files) {
    if (bytes <= std::min(within_limit, on_disk)) break;
    if (!remove_unless_locked(folder, file.name)) continue;
    within_limit += file.bytes;
    on_disk += file.bytes;
  }
  if (bytes > on_disk) return make_error(ErrorKind::kSystem, "The disk is nearly full.");
  if (bytes > within_limit) {
    return make_error(ErrorKind::kSystem, "Running servers have used up --kv-cache-dir-size.");
  }
  return turn;
}

}  // namespace relight::worker
