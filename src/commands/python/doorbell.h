#pragma once

#include <cstdint>
#include <mutex>
#include <vector>

#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight::python {

// Tells Python which replies have news, through a descriptor that `poll` or an event loop can
// watch. The engine's threads therefore never wait for the GIL.
class Doorbell {
 public:
  static Result<UniqueFd> open_event();
  explicit Doorbell(UniqueFd event) : event_(std::move(event)) {}

  void ring(int64_t key);

  // Readable while there are keys to take.
  int descriptor() const { return event_.get(); }
  std::vector<int64_t> take();

 private:
  UniqueFd event_;
  std::mutex mutex_;
  std::vector<int64_t> keys_;
};

}  // namespace relight::python
