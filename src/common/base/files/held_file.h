#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string_view>
#include <vector>

#include "common/base/files/folder_manifest.h"
#include "common/base/function_ref.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight {

// An open file, which no rename, replacement or deletion affects. A write in place still does.
class HeldFile {
 public:
  // Differs after any write that the kernel has timed, but also after a rename or a `touch`.
  struct Stamp {
    uint64_t inode = 0;
    uint64_t size = 0;
    int64_t modified = 0;
    int64_t changed = 0;

    bool operator==(const Stamp&) const = default;
  };

  static Result<HeldFile> open(const std::filesystem::path& path);
  // One that another process opened. Without a descriptor, it had let go of it.
  static HeldFile adopt(std::filesystem::path path, UniqueFd fd, const Stamp& first_stamp);

  int fd() const { return fd_.get(); }
  const std::filesystem::path& path() const { return path_; }
  const Stamp& first_stamp() const { return first_stamp_; }
  uint64_t size() const { return first_stamp_.size; }
  Result<Stamp> stamp() const;

  // A new descriptor of it.
  Result<UniqueFd> descriptor() const;
  // Closes it if descriptors are running out, and returns whether it did. From then on each use
  // opens whatever is at its path.
  bool let_go_if_crowded();

  // Hands the range to `take` piece by piece, and returns its digest, which continues `digest`.
  // It maps nothing, so a file that is cut short is an error and not a SIGBUS.
  Result<uint64_t> read(ByteRange range, uint64_t digest,
                        FunctionRef<Result<void>(std::string_view)> take) const;

 private:
  std::filesystem::path path_;
  UniqueFd fd_;
  Stamp first_stamp_;
};

// Long reading, as other threads see it.
struct ReadingProgress {
  std::atomic<uint64_t> bytes;
  std::atomic<bool> abandoned;
};

// A digest of all of each file, read on several threads. It is for accidents, not attackers.
Result<std::vector<uint64_t>> digest_files(std::span<const HeldFile* const> files,
                                           ReadingProgress& progress);

// XXH3, which is the same on every machine and in every version.
uint64_t digest_bytes(std::string_view bytes, uint64_t earlier = 0);

}  // namespace relight
