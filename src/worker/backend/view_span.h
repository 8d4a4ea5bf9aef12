#pragma once

// What a sequence's pictures change in a step.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include "common/base/views.h"

namespace relight::backend {

struct ViewSpan {
  ViewPlace place;
  // On the axes of a Rope that has them, a view takes up only as much as its longer side.
  int32_t origin = 0;
  // [levels, tokens, width], in host memory. It may be null unless the batch has one of its rows.
  const float* values = nullptr;

  int32_t origin_after() const { return origin + std::max(place.columns, place.rows); }
};

// Where a position lies in time, down and across.
using Coordinates = std::array<int32_t, 3>;

inline Coordinates coordinates_of(std::span<const ViewSpan> views, int32_t position) {
  const std::span<const ViewSpan> later = views_from(views, position);
  if (!later.empty() && later.front().place.first <= position) {
    const auto& [place, origin, values] = later.front();
    const int32_t index = position - place.first;
    return {origin, origin + index / place.columns, origin + index % place.columns};
  }
  if (later.size() < views.size()) {
    const ViewSpan& last = views[views.size() - later.size() - 1];
    position += last.origin_after() - last.place.end();
  }
  return {position, position, position};
}

// Null for a position of text.
inline const ViewSpan* view_at(std::span<const ViewSpan> views, int32_t position) {
  const std::span<const ViewSpan> later = views_from(views, position);
  return !later.empty() && later.front().place.first <= position ? later.data() : nullptr;
}

}  // namespace relight::backend
