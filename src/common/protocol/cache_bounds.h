#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "common/base/cache_shape.h"
#include "common/base/result.h"
#include "common/protocol/step.h"

namespace relight::protocol {

// What a row may name of a cache, so that it leads no kernel out of bounds. An error says what the
// plan has that is wrong.
struct CacheBounds {
  const CacheShape& shape;
  int32_t blocks = 0;
  int32_t block_size = 0;

  // `lines` follow `earlier` entries of the table of a row that starts at position `first`.
  Result<void> check_lines(std::span<const BlockId> lines, int64_t earlier, int32_t first) const;
  bool covers(std::span<const BlockId> table, int64_t positions) const;
  Result<void> check_states(int32_t first, int32_t count, std::span<const BlockId> state,
                            std::span<const StateSave> saves) const;
  // Of rows whose states have been checked.
  Result<void> check_state_writes(std::span<const Row> rows) const;
};

// Fails with "the plan has ...".
Result<void> require(bool condition, std::string_view otherwise);

}  // namespace relight::protocol
