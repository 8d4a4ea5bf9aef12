#pragma once

#include "common/base/clock.h"
#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight::ipc {

// One descriptor that is readable while any of many needs attention. It does not say which: its
// owner has few, and tries them all.
class Poller {
 public:
  // Keeps a descriptor in the poller, which must outlive it. Destroy it before closing that.
  class Watch {
   public:
    Watch() = default;
    Watch(const Poller& poller, int fd);
    Watch(Watch&& other) noexcept { *this = std::move(other); }
    Watch& operator=(Watch&& other) noexcept;
    ~Watch();

    void set_wants_to_write(bool wants);

   private:
    int epoll_ = -1;
    int fd_ = -1;
    bool wants_to_write_ = false;
  };

  static Result<Poller> create();

  int fd() const { return epoll_.get(); }
  void wait() const;

  // Makes `fd` readable after `delay`, or sooner if that was asked too, until `clear_alarm`.
  void set_alarm(Duration delay);
  void clear_alarm();

 private:
  Poller() = default;

  UniqueFd epoll_;
  UniqueFd timer_;
  Watch timer_watch_;
  Duration alarm_ = Duration::max();
};

}  // namespace relight::ipc
