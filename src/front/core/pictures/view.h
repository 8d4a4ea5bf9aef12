#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "common/base/views.h"

namespace relight::core {

// A view in a sequence's prompt. The front keeps its pixels, since any worker may have to see them.
struct View {
  ViewPlace place;
  ViewKey key;
  int32_t stage_cost = 1;  // The tokens of text that take as long as one stage of the tower.
  std::shared_ptr<const std::vector<uint8_t>> pixels;
};

// A protocol::Look without its pixels.
struct LookShape {
  int32_t view = 0;
  int32_t first_stage = 0;
  int32_t end_stage = 0;

  bool operator==(const LookShape&) const = default;
};

struct Looked {
  int32_t view = 0;
  int32_t stages = 0;

  auto operator<=>(const Looked&) const = default;
};

// The first place, from `end` on, at which a row may end.
inline int32_t unbroken_end(const TowerShape& tower, std::span<const View> views, int32_t end) {
  if (!tower.seen_whole) return end;
  const std::span<const View> later = views_from(views, end);
  return !later.empty() && later.front().place.first < end ? later.front().place.end() : end;
}

// The most positions that one row must be able to take.
inline int32_t longest_unbroken(const TowerShape& tower, std::span<const View> views) {
  int32_t longest = 1;
  if (!tower.seen_whole) return longest;
  for (const View& view : views) longest = std::max(longest, view.place.tokens());
  return longest;
}

}  // namespace relight::core
