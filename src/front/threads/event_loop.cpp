#include "front/threads/event_loop.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <array>

#include "common/base/check.h"

namespace relight::engine {

EventLoop::EventLoop() : wake_(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  RELIGHT_CHECK(static_cast<bool>(wake_));
}

bool EventLoop::post(std::function<void()> task) {
  const std::scoped_lock lock(mutex_);
  if (closed_) return false;
  posted_.push_back(std::move(task));
  if (posted_.size() == 1) ::eventfd_write(wake_.get(), 1);
  return true;
}

void EventLoop::run_once(int fd, Duration timeout) {
  std::array<pollfd, 2> watched = {
      {{.fd = wake_.get(), .events = POLLIN}, {.fd = fd, .events = POLLIN}}};
  const timespec longest{.tv_nsec = std::clamp(timeout, Duration::zero(), kTick).count()};
  ::ppoll(watched.data(), watched.size(), &longest, nullptr);
  if (watched[0].revents == 0) return;
  eventfd_t wakes = 0;
  ::eventfd_read(wake_.get(), &wakes);
  run_posted();
}

void EventLoop::close() {
  {
    const std::scoped_lock lock(mutex_);
    closed_ = true;
  }
  run_posted();
}

void EventLoop::run_posted() {
  std::vector<std::function<void()>> tasks;
  {
    const std::scoped_lock lock(mutex_);
    tasks.swap(posted_);
  }
  for (const auto& task : tasks) task();
}

}  // namespace relight::engine
