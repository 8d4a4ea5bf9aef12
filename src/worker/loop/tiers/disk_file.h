#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/unique_fd.h"
#include "common/protocol/tiers.h"

namespace relight::worker {

// One rank's blocks on disk, in the format of docs/kv-tiers.md. Nothing in the file is trusted, and
// nothing is synced: each block has a digest that covers its key, so the worst is a miss.
//
// One thread may write while another reads.
class DiskFile {
 public:
  static constexpr uint32_t kVersion = 1;

  struct Layout {
    uint64_t identity = 0;  // Of all that changes a block's bits. A file with another is emptied.
    int64_t block_bytes = 0;
    int64_t most_bytes = 0;    // Of this file,
    int64_t folder_bytes = 0;  // and of all in its folder.

    // A block, padded to whole pages, with room for its digest.
    int64_t slot_bytes() const;
    int32_t blocks() const;
  };
  // The file stays locked for as long as any process has it.
  struct Descriptors {
    UniqueFd folder;
    UniqueFd file;
    UniqueFd direct;  // The same file, past the page cache.
  };

  // Takes the first file of this name that no other server has.
  static Result<Descriptors> open(const std::string& folder, const std::string& name,
                                  const Layout& layout);

  DiskFile(int folder, int file, int direct, const Layout& layout)
      : folder_(folder), file_(file), direct_(direct), layout_(layout) {}

  std::vector<protocol::Label> labels() const;
  Result<void> write(const protocol::Label& label) const;

  // `index` is the block's among those with this key. `slot` has slot_bytes from the start of a
  // page, and begins with the block.
  Result<void> write(int32_t block, const protocol::CacheKey& key, int32_t index, std::byte* slot);
  Result<void> read(int32_t block, const protocol::CacheKey& key, int32_t index,
                    std::byte* slot) const;

 private:
  uint64_t digest_of(const protocol::CacheKey& key, int32_t index, const std::byte* slot) const;
  Result<void> grow_to(int64_t bytes);

  int folder_;
  int file_;
  int direct_;
  Layout layout_;
  int64_t size_ = 0;  // As far as it is known to have room.
};

}  // namespace relight::worker
