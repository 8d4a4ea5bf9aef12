#include "front/core/pictures/gallery.h"

#include <algorithm>

namespace relight::core {

bool Gallery::hold(const View& view) {
  const auto found = entries_.find(view.key);
  if (found == entries_.end()) return false;
  found->second.last_held = step_;
  return true;
}

bool Gallery::admit(const View& view) {
  if (hold(view)) return true;
  const int32_t tokens = view.place.tokens();
  const int64_t bytes = config_.tower.finished_bytes(tokens) + config_.tower.working_bytes(tokens);
  if (!make_room(bytes)) return false;
  entries_[view.key] = {.bytes = bytes, .last_held = step_};
  bytes_ += bytes;
  return true;
}

// Evicts those that were held longest ago, or nothing if that would not be enough.
bool Gallery::make_room(int64_t bytes) {
  const int64_t allowed = config_.gallery_bytes - bytes;
  if (bytes_ <= allowed) return true;
  std::vector<std::pair<uint64_t, ViewKey>> idle;
  int64_t held = 0;
  for (const auto& [key, entry] : entries_) {
    if (entry.last_held == step_) {
      held += entry.bytes;
    } else {
      idle.emplace_back(entry.last_held, key);
    }
  }
  if (held > allowed) return false;
  std::ranges::sort(idle);
  for (auto oldest = idle.begin(); bytes_ > allowed; ++oldest) {
    const Entry entry = entries_.extract(oldest->second).mapped();
    bytes_ -= entry.bytes;
    if (entry.stages_done > 0) evicted_.push_back(oldest->second);
  }
  return true;
}

int32_t Gallery::stages_done(const View& view) const {
  const auto found = entries_.find(view.key);
  return found == entries_.end() ? 0 : found->second.stages_done;
}

void Gallery::advance(const View& view, int32_t stages_done) {
  Entry& entry = entries_.at(view.key);
  entry.stages_done = stages_done;
  if (stages_done < config_.tower.stages) return;
  const int64_t freed = config_.tower.working_bytes(view.place.tokens());
  entry.bytes -= freed;
  bytes_ -= freed;
}

void Gallery::on_workers_lost() {
  entries_.clear();
  evicted_.clear();
  bytes_ = 0;
}

}  // namespace relight::core
