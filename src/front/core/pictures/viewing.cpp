#include "front/core/pictures/viewing.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace relight::core {

void Viewing::begin(std::span<Sequence* const> running) {
  if (tower_.stages == 0) return;
  gallery_.begin_step();
  std::vector<const View*> homeless;
  for (const Sequence* sequence : running) {
    if (sequence->paused || !concerns(*sequence)) continue;
    const View& next = views_ahead(*sequence).front();
    if (!gallery_.hold(next) && next.place.first <= sequence->planned) homeless.push_back(&next);
  }
  for (const View* view : homeless) admit(*view);
}

bool Viewing::admit(const View& view) {
  if (is_full_) return gallery_.hold(view);
  is_full_ = !gallery_.admit(view);
  return !is_full_;
}

bool Viewing::must_wait(const Sequence& sequence) const {
  if (!concerns(sequence)) return false;
  const View& next = views_ahead(sequence).front();
  return next.place.first <= sequence.planned && !gallery_.has(next);
}

int32_t Viewing::cost_of(const Sequence& sequence, int32_t count) const {
  int64_t cost = count;
  for (const View& view : views_ahead(sequence)) {
    if (view.place.first >= sequence.planned + count) break;
    cost += int64_t{view.stage_cost} * (tower_.stages - gallery_.stages_done(view));
  }
  return static_cast<int32_t>(
      std::clamp<int64_t>(cost, 2, std::numeric_limits<int32_t>::max() / 2));
}

void Viewing::add_row(StepBuilder& step, Sequence& sequence, int32_t count, int32_t tokens) {
  Walk walk{.end = sequence.planned, .limit = sequence.planned + count, .tokens = tokens};
  const bool has_passed_all = std::ranges::all_of(views_ahead(sequence), [&](const View& view) {
    const auto index = static_cast<int32_t>(&view - sequence.spec.views.data());
    return walk.go_to(view.place.first) && walk.end < walk.limit && look_at(view, index, walk) &&
           cross(view, sequence, walk);
  });
  if (has_passed_all) walk.go_to(walk.limit);
  if (!walk.has_moved) return;
  step.add_row(sequence, walk.end - sequence.planned);
  step.add_looks(sequence, std::move(walk.looks));
}

bool Viewing::Walk::go_to(int32_t position) {
  const int32_t stride = std::max(std::min(std::min(position, limit) - end, tokens), 0);
  end += stride;
  tokens -= stride;
  has_moved |= stride > 0;
  return end >= position;
}

// A stage may cost more than a whole step has, so a row that would do nothing else gets one anyway.
bool Viewing::look_at(const View& view, int32_t index, Walk& walk) {
  const int32_t done = gallery_.stages_done(view);
  const int32_t affordable = std::max(walk.tokens / view.stage_cost, walk.has_moved ? 0 : 1);
  const int32_t stages = std::min(tower_.stages - done, affordable);
  if (done == tower_.stages) return gallery_.hold(view);
  if (stages == 0 || !admit(view)) return false;
  gallery_.advance(view, done + stages);
  totals_.tower_runs += done == 0 ? 1 : 0;
  walk.looks.push_back({.view = index, .first_stage = done, .end_stage = done + stages});
  walk.tokens -= stages * view.stage_cost;
  walk.has_moved = true;
  return done + stages == tower_.stages;
}

// A share may never be as large as a view that must be crossed whole. So one row of a step may
// overrun its share, for which the workers have room.
bool Viewing::cross(const View& view, Sequence& sequence, Walk& walk) {
  const int32_t end = view.place.end();
  if (!tower_.seen_whole || (end <= walk.limit && end - walk.end <= walk.tokens)) {
    return walk.go_to(end);
  }
  if (walk.has_moved || has_overrun_ || end > sequence.reach() || !kv_.grow(sequence, end)) {
    return false;
  }
  walk.end = end;
  walk.has_moved = has_overrun_ = true;
  return false;
}

}  // namespace relight::core
