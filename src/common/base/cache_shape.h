#pragma once

// What a model keeps of a sequence, in the terms that the front and every rank share.
//
// The cache is one pool of equal blocks. A sequence's block table has a line for each `block_size`
// positions, and each group of attention layers has some of its columns. What the recurrent layers
// carry from position to position is a state, which is a fixed number of blocks.

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/base/numeric.h"

namespace relight {

// In a block table, for positions that a window has passed.
inline constexpr int32_t kNoBlock = -1;

// The most states that a sequence's positions in one step may write.
inline constexpr int32_t kMaxStateSaves = 8;

// The attention layers that have one window, or all those of a draft network.
struct CacheGroup {
  int32_t window = 0;  // A query sees this many positions, its own included; 0 is all.
  int32_t columns = 1;
  bool is_draft = false;  // It has no window, and follows the model's own group that has none.

  // The first line of the table that a query at this position reads.
  int32_t first_line(int32_t position, int32_t block_size) const {
    return window == 0 ? 0 : std::max(position - window + 1, 0) / block_size;
  }

  bool operator==(const CacheGroup&) const = default;
};

struct CacheShape {
  std::vector<CacheGroup> groups;  // By window, as are their columns. An encoder has none.
  int32_t state_blocks = 0;

  // That of a model whose every layer attends to all positions.
  static CacheShape plain() { return {.groups = {CacheGroup()}}; }

  int32_t columns() const {
    int32_t sum = 0;
    for (const CacheGroup& group : groups) sum += group.columns;
    return sum;
  }

  // Whether a worker could have reported it.
  bool is_valid() const {
    constexpr int32_t kMostColumns = 1 << 12;
    const auto is_sound = [](const CacheGroup& group) {
      return group.window >= 0 && group.columns > 0 && group.columns <= kMostColumns;
    };
    return state_blocks >= 0 && std::ssize(groups) <= kMostColumns &&
           std::ranges::all_of(groups, is_sound) &&
           std::ranges::is_sorted(groups, {}, &CacheGroup::window);
  }

  // Nothing is given back or replaced, so a sequence can go on from any of its positions.
  bool only_grows() const {
    return state_blocks == 0 && std::ranges::none_of(groups, &CacheGroup::window);
  }

  // The most blocks that one sequence must hold on its way to `positions`, `stride` at a time.
  int64_t blocks_needed(int32_t positions, int32_t stride, int32_t block_size) const {
    const int64_t lines = ceil_div(int64_t{positions}, block_size);
    int64_t blocks = int64_t{2} * state_blocks;  // One is read while the next is written.
    for (const CacheGroup& group : groups) {
      const int64_t seen = ceil_div(int64_t{group.window} + stride - 2, block_size) + 1;
      blocks += group.columns * (group.window == 0 ? lines : std::min(lines, seen));
    }
    return blocks;
  }

  bool operator==(const CacheShape&) const = default;
};

// Asks for the state that follows all positions before `position` to be written to `blocks`.
struct StateSave {
  int32_t position = 0;
  std::vector<int32_t> blocks;

  bool operator==(const StateSave&) const = default;
};

// Asks whether a block still matches its checksums.
struct BlockCheck {
  int32_t block = 0;
  int32_t slots = 0;  // Of KV, only the first this many positions have been written.
  // Its column of the block table or, counting on from the last of those, its place in a state.
  int32_t part = 0;

  bool operator==(const BlockCheck&) const = default;
};

}  // namespace relight
