#include "commands/python/doorbell.h"

#include <sys/eventfd.h>

namespace relight::python {

Result<UniqueFd> Doorbell::open_event() {
  UniqueFd event(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!event) return errno_error("open an eventfd");
  return event;
}

void Doorbell::ring(int64_t key) {
  const std::lock_guard lock(mutex_);
  if (keys_.empty()) ::eventfd_write(event_.get(), 1);
  keys_.push_back(key);
}

std::vector<int64_t> Doorbell::take() {
  const std::lock_guard lock(mutex_);
  eventfd_t rings = 0;
  ::eventfd_read(event_.get(), &rings);
  return std::exchange(keys_, {});
}

}  // namespace relight::python
