#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "common/base/clock.h"

namespace relight::engine {

// Whose a task is, and about how much work, in any unit that its pool's tasks share.
struct Effort {
  size_t tenant = 0;
  double weight = 1;
  int64_t size = 0;
};

// Decides which task a pool runs next. It has no thread, lock or clock.
//
// The tenant that has used least time for its weight goes next, with its oldest and its smallest
// task by turns. A running task cannot be stopped, so beside its `places` it has spare ones,
// each only for a task that would otherwise wait behind another tenant's, or behind far larger
// ones.
class TaskQueue {
 public:
  struct Started {
    std::function<void()> task;
    Effort effort;
    bool is_spare = false;
  };

  TaskQueue(int places, int spare_places) : places_(places), spare_places_(spare_places) {}

  void push(const Effort& effort, std::function<void()> task);
  bool empty() const { return waiting_ == 0; }
  // Nothing if no task may start now.
  std::optional<Started> start();
  void finish(const Started& started, Duration took);

 private:
  struct Line {
    std::map<uint64_t, std::pair<Effort, std::function<void()>>> by_age;
    std::set<std::pair<int64_t, uint64_t>> by_size;
    std::multiset<int64_t> running;  // Their sizes.
    double served = 0;
    bool oldest_is_next = true;

    bool deserves_spare() const;
  };

  int places_;  // That are free.
  int spare_places_;
  std::map<size_t, Line> lines_;
  double clock_ = 0;  // What a tenant is taken to have used, so that none saves up while idle.
  uint64_t pushed_ = 0;
  int64_t waiting_ = 0;
};

}  // namespace relight::engine
