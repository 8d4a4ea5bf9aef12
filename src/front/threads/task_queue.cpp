#include "front/threads/task_queue.h"

#include <algorithm>

namespace relight::engine {
namespace {

constexpr int64_t kFarLarger = 8;

}  // namespace

bool TaskQueue::Line::deserves_spare() const {
  return running.empty() || by_size.begin()->first * kFarLarger < *running.begin();
}

void TaskQueue::push(const Effort& effort, std::function<void()> task) {
  Line& line = lines_[effort.tenant];
  line.served = std::max(line.served, clock_);
  line.by_age[++pushed_] = {effort, std::move(task)};
  line.by_size.emplace(effort.size, pushed_);
  ++waiting_;
}

std::optional<TaskQueue::Started> TaskQueue::start() {
  const bool is_spare = places_ == 0;
  if (empty() || (is_spare && spare_places_ == 0)) return std::nullopt;
  Line* next = nullptr;
  const auto rank = [](const Line& line) { return std::pair(line.served, line.running.size()); };
  for (auto& [tenant, line] : lines_) {
    if (line.by_age.empty() || (is_spare && !line.deserves_spare())) continue;
    if (next == nullptr || rank(line) < rank(*next)) next = &line;
  }
  if (next == nullptr) return std::nullopt;

  const bool oldest = !is_spare && std::exchange(next->oldest_is_next, !next->oldest_is_next);
  const uint64_t number = oldest ? next->by_age.begin()->first : next->by_size.begin()->second;
  auto [effort, task] = std::move(next->by_age.extract(number).mapped());
  next->by_size.erase({effort.size, number});
  next->running.insert(effort.size);
  if (!is_spare) clock_ = std::max(clock_, next->served);
  --(is_spare ? spare_places_ : places_);
  --waiting_;
  return Started{.task = std::move(task), .effort = effort, .is_spare = is_spare};
}

void TaskQueue::finish(const Started& started, Duration took) {
  Line& line = lines_.at(started.effort.tenant);
  line.running.erase(line.running.find(started.effort.size));
  line.served += to_seconds(took) / started.effort.weight;
  ++(started.is_spare ? spare_places_ : places_);
}

}  // namespace relight::engine
