#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <mutex>
#include <utility>
#include <vector>

#include "common/base/clock.h"
#include "common/base/unique_fd.h"

namespace relight::engine {

// The longest that the engine's thread sleeps.
inline constexpr Duration kTick = std::chrono::milliseconds(100);

// Time that stands still while the front is paused, as when its container is frozen or its machine
// is moved, so that a pause passes no deadline. Read it at least once a tick.
class AwakeClock {
 public:
  static constexpr Duration kLongestGap = 5 * kTick;

  explicit AwakeClock(Time start) : last_real_(start), awake_(start) {}

  Time at(Time real) {
    awake_ += std::min(real - std::exchange(last_real_, real), kLongestGap);
    return awake_;
  }

 private:
  Time last_real_;
  Time awake_;
};

// How other threads hand work to the engine's thread, and how that thread sleeps.
class EventLoop {
 public:
  EventLoop();

  // From any thread. False, and the task is dropped, once the loop is closed.
  bool post(std::function<void()> task);

  // Sleeps until something is posted, `fd` is readable or the time has passed; then runs the tasks.
  void run_once(int fd, Duration timeout);
  // Runs the last tasks.
  void close();

 private:
  void run_posted();

  const UniqueFd wake_;
  std::mutex mutex_;
  std::vector<std::function<void()>> posted_;
  bool closed_ = false;
};

}  // namespace relight::engine
