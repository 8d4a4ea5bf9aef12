#include "common/protocol/cache_bounds.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "common/base/numeric.h"

namespace relight::protocol {

Result<void> require(bool condition, std::string_view otherwise) {
  if (condition) return {};
  return make_error(ErrorKind::kInternal, "the plan has {}", otherwise);
}

Result<void> CacheBounds::check_lines(std::span<const BlockId> lines, int64_t earlier,
                                      int32_t first) const {
  if (lines.empty()) return {};
  const int32_t columns = shape.columns();
  TRY(require(columns > 0 && lines.size() % columns == 0, "a part of a block table's line"));
  bool all_exist = true;
  auto block = lines.begin();
  for (int64_t line = earlier / columns; block != lines.end(); ++line) {
    for (const CacheGroup& group : shape.groups) {
      const BlockId least = line < group.first_line(first, block_size) ? kNoBlock : 0;
      for (const auto end = block + group.columns; block != end; ++block) {
        all_exist &= *block >= least && *block < blocks;
      }
    }
  }
  return require(all_exist, "a block outside the KV cache");
}

bool CacheBounds::covers(std::span<const BlockId> table, int64_t positions) const {
  return ceil_div(positions, block_size) * shape.columns() <= std::ssize(table);
}

Result<void> CacheBounds::check_states(int32_t first, int32_t count, std::span<const BlockId> state,
                                       std::span<const StateSave> saves) const {
  if (shape.state_blocks == 0) {
    return require(state.empty() && saves.empty(), "a state for a model that has none");
  }
  const auto is_a_state = [&](std::span<const BlockId> named) {
    return std::ssize(named) == shape.state_blocks &&
           std::ranges::all_of(named, [&](BlockId block) { return block >= 0 && block < blocks; });
  };
  TRY(require(first == 0 ? state.empty() : is_a_state(state), "a row with no state to start from"));
  int32_t reached = first;
  for (const StateSave& save : saves) {
    TRY(require(is_a_state(save.blocks), "a state outside the KV cache"));
    TRY(require(std::exchange(reached, save.position) < save.position, "states out of order"));
  }
  return require(reached == first + count && std::ssize(saves) <= kMaxStateSaves,
                 "states that do not fit their row");
}

Result<void> CacheBounds::check_state_writes(std::span<const Row> rows) const {
  if (shape.state_blocks == 0) return {};
  std::vector<bool> is_named(blocks);
  for (const Row& row : rows) {
    for (const BlockId block : row.state) is_named[block] = true;
  }
  bool overwrites = false;
  for (const Row& row : rows) {
    for (const StateSave& save : row.saves) {
      for (const BlockId block : save.blocks) {
        overwrites |= is_named[block];
        is_named[block] = true;
      }
    }
  }
  return require(!overwrites, "a state written over another");
}

}  // namespace relight::protocol
