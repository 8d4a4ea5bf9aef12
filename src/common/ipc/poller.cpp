#include "common/ipc/poller.h"

#include <sys/epoll.h>
#include <sys/timerfd.h>

#include <algorithm>

namespace relight::ipc {
namespace {

void control(int epoll, int operation, int fd, uint32_t events) {
  epoll_event event{.events = events};
  ::epoll_ctl(epoll, operation, fd, &event);
}

// A delay of zero disarms it.
void set_timer(int timer, Duration delay) {
  const std::lldiv_t parts = std::lldiv(delay.count(), std::nano::den);
  const itimerspec setting{.it_value = {.tv_sec = parts.quot, .tv_nsec = parts.rem}};
  ::timerfd_settime(timer, 0, &setting, nullptr);
}

}  // namespace

Poller::Watch::Watch(const Poller& poller, int fd) : epoll_(poller.fd()), fd_(fd) {
  control(epoll_, EPOLL_CTL_ADD, fd_, EPOLLIN);
}

Poller::Watch& Poller::Watch::operator=(Watch&& other) noexcept {
  std::swap(epoll_, other.epoll_);
  std::swap(fd_, other.fd_);
  std::swap(wants_to_write_, other.wants_to_write_);
  return *this;
}

// Closing would not do: the entry lasts while any process, such as a fork, has a copy.
Poller::Watch::~Watch() {
  if (fd_ >= 0) control(epoll_, EPOLL_CTL_DEL, fd_, 0);
}

void Poller::Watch::set_wants_to_write(bool wants) {
  if (fd_ < 0 || std::exchange(wants_to_write_, wants) == wants) return;
  control(epoll_, EPOLL_CTL_MOD, fd_, wants ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

Result<Poller> Poller::create() {
  Poller poller;
  poller.epoll_.reset(::epoll_create1(EPOLL_CLOEXEC));
  poller.timer_.reset(::timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK));
  if (!poller.epoll_ || !poller.timer_) return errno_error("watch the workers");
  poller.timer_watch_ = Watch(poller, poller.timer_.get());
  return poller;
}

void Poller::wait() const {
  epoll_event event{};
  ::epoll_wait(fd(), &event, 1, -1);
}

void Poller::set_alarm(Duration delay) {
  if (delay >= alarm_) return;
  alarm_ = delay;
  set_timer(timer_.get(), std::max(delay, Duration(1)));
}

void Poller::clear_alarm() {
  if (std::exchange(alarm_, Duration::max()) != Duration::max()) set_timer(timer_.get(), {});
}

}  // namespace relight::ipc
