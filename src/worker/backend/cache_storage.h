#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "common/base/result.h"

namespace relight::backend {

// This rank's share of the KV cache.
struct KvShape {
  int32_t layers = 0;
  int32_t kv_heads = 0;
  int32_t head_size = 0;
  int32_t heads = 0;  // Of queries, for a back end that plans attention in `prepare`.
};

struct KvCheck {
  int32_t block = 0;
  int32_t slots = 0;
};

// The KV cache. Every token slot has a checksum for each layer, taken from the values as they are
// stored and kept beside them, outside the worker.
class CacheStorage {
 public:
  virtual ~CacheStorage() = default;

  virtual int64_t bytes_per_block() const = 0;
  // Returns whether it found the pool that an earlier worker filled.
  virtual Result<bool> attach(int32_t blocks) = 0;
  virtual Result<std::vector<int32_t>> find_damaged(std::span<const KvCheck> checks) = 0;

  // For --inject-fault: changes the values in the block's first slot, and not their checksums.
  virtual Result<void> damage(int32_t block) = 0;
};

}  // namespace relight::backend
