#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>

#include "common/base/clock.h"
#include "common/calls/messages.h"

namespace relight::edge {

// Finds the call that kills fronts. It has no I/O or clock.
//
// Each crash is a strike against every call that the front held, and a token or an end clears a
// call's strikes. Two make it a suspect. While there are suspects nothing else is sent: half of
// those with most strikes are tried at a time, and one that crashes a front alone is convicted.
class Suspects {
 public:
  // A trial that shows nothing for `patience` lets the rest go on.
  explicit Suspects(Duration patience) : patience_(patience) {}

  // The front died of something that these calls may have caused. Returns the culprit, once known.
  std::optional<calls::CallId> on_crash(std::span<const calls::CallId> held);
  // However it died.
  void on_front_lost();
  // It has made progress, or is over.
  void clear(calls::CallId id);

  // Begins the next trial if one is due. Call it only while a front is ready.
  void advance(Time now);
  bool may_send(calls::CallId id) const;

 private:
  Duration patience_;
  std::map<calls::CallId, int32_t> strikes_;
  std::set<calls::CallId> untried_;
  std::set<calls::CallId> on_trial_;
  std::set<calls::CallId> slow_;  // They outlasted a trial, so others are tried first.
  Time trial_ends_;
};

}  // namespace relight::edge
