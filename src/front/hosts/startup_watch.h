#pragma once

#include <optional>
#include <span>

#include "common/base/clock.h"
#include "front/hosts/rank.h"

namespace relight::ipc {

// Follows one start of a group: it tells people what is taking the time, and vouches for the waits
// in which no counter can move.
class StartupWatch {
 public:
  explicit StartupWatch(bool is_first = false) : is_first_(is_first) {}

  // Call it until the group has loaded. Returns whether the time since the last call is to count
  // as progress.
  bool observe(Time now, std::span<const Rank> ranks);

 private:
  bool is_due(Time now, Duration period);

  bool is_first_;
  std::optional<Time> began_;
  std::optional<Time> spawned_;
  Time last_line_;
  Time last_vouched_;
};

}  // namespace relight::ipc
