#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "common/base/files/held_file.h"
#include "common/protocol/tiers.h"

namespace relight::worker {

// A label as it lies in memory and on disk. One that is erased, torn, misplaced or from another
// pool fails its check.
struct StoredLabel {
  protocol::CacheKey key;
  uint64_t stamp = 0;
  int32_t size = 0;
  int32_t index = 0;
  uint64_t check = 0;

  static StoredLabel of(const protocol::Label& label, uint64_t pool) {
    if (label.size == 0) return {};
    StoredLabel stored{label.key, label.stamp, label.size, label.index};
    stored.check = stored.digest(pool, label.block);
    return stored;
  }

  std::optional<protocol::Label> read(protocol::Tier tier, int32_t block, uint64_t pool) const {
    if (size <= 0 || check != digest(pool, block)) return std::nullopt;
    return protocol::Label{tier, block, size, index, key, stamp};
  }

  uint64_t digest(uint64_t pool, int32_t block) const {
    return digest_bytes({reinterpret_cast<const char*>(this), offsetof(StoredLabel, check)},
                        pool + block);
  }
};

static_assert(sizeof(StoredLabel) == 40);

}  // namespace relight::worker
