#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/base/cache_shape.h"
#include "common/base/result.h"

namespace relight::backend {

// A block, and its bytes_per_block in host memory: its values and then its checksums.
struct BlockCopy {
  int32_t block = 0;
  std::byte* host = nullptr;
};

// The pool of blocks that holds KV and recurrent states. Each position of KV and each tile of a
// state has a checksum, taken from the values as they are stored and kept beside them, outside the
// worker.
class CacheStorage {
 public:
  virtual ~CacheStorage() = default;

  virtual const CacheShape& shape() const = 0;
  virtual int64_t bytes_per_block() const = 0;
  // Returns whether it found the pool that an earlier worker filled.
  virtual Result<bool> attach(int32_t blocks) = 0;
  virtual Result<std::vector<int32_t>> find_damaged(std::span<const BlockCheck> checks) = 0;

  // After `attach`, and before the first copy.
  virtual Result<void> prepare_copies() { return {}; }
  // These return once they are done. One other thread may call them while steps run, for blocks
  // that those do not write, or for `copy_in`, do not name.
  virtual Result<void> copy_out(std::span<const BlockCopy> copies) = 0;
  virtual Result<void> copy_in(std::span<const BlockCopy> copies) = 0;

  // For --inject-fault: overwrites the start of the block, and not its checksums.
  virtual Result<void> damage(int32_t block) = 0;

 protected:
  // In every format these make numbers of an ordinary size, so only a checksum can tell.
  static constexpr int kDamageByte = 0x41;
  static constexpr int64_t kDamagedBytes = 32;
};

}  // namespace relight::backend
