#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "common/base/cache_shape.h"

namespace relight::core {

// The places in one sequence from which others are likely to go on, each given as the number of
// whole lines before it. A state is kept as a snapshot there, and so is the window before it.
class Landmarks {
 public:
  // Where a text was seen to end or to branch. The next one may part from it a little earlier, as
  // when a chat template drops the start of an earlier reply, so that place is marked too.
  void mark_around(int32_t lines) {
    mark(lines - kLinesEarlier);
    mark(lines);
  }

  void mark(int32_t lines) {
    const auto place = std::ranges::lower_bound(marked_, lines);
    if (lines > 0 && (place == marked_.end() || *place != lines)) marked_.insert(place, lines);
  }

  bool has_room() const { return marked_.size() < kUsualMost; }

  // The first landmark past so many lines.
  int32_t after(int32_t lines) const {
    const int32_t milestone = (lines / kMilestoneLines + 1) * kMilestoneLines;
    const auto next = std::ranges::upper_bound(marked_, lines);
    return next == marked_.end() ? milestone : std::min(*next, milestone);
  }

  bool contains(int32_t lines) const { return lines > 0 && after(lines - 1) == lines; }

  // Whether going on from some landmark reads this line.
  bool need(const CacheGroup& group, int32_t line, int32_t block_size) const {
    return group.window == 0 || group.first_line(after(line) * block_size, block_size) <= line;
  }

 private:
  static constexpr int32_t kLinesEarlier = 2;
  // These bound what an edit in the middle of a long text, or a preemption, computes again.
  static constexpr int32_t kMilestoneLines = 512;
  static constexpr size_t kUsualMost = 12;

  std::vector<int32_t> marked_;  // Ascending.
};

}  // namespace relight::core
