#pragma once

#include <cstdint>
#include <memory>

#include "common/calls/messages.h"
#include "edge/fronts/roster.h"
#include "edge/http/gate.h"
#include "edge/http/pacer.h"
#include "edge/http/stream.h"
#include "edge/http/uploads.h"
#include "edge/status_page/chronicle.h"
#include "front/budget/budget.h"

namespace relight::http {

// What a reload replaces. A request keeps those that let it in.
struct Rules {
  calls::Plan plan;
  Gate gate;
  std::unique_ptr<Transport> transport;
  // For bodies, journals and whole answers. Each front has one more, for its own part.
  std::shared_ptr<engine::Budget> budget;
};

// What all sessions share. Only the I/O thread touches it.
struct Site {
  std::shared_ptr<const Rules> rules;
  Pacer pacer;
  edge::Roster* roster = nullptr;
  // Shared with open calls, which count themselves when they close.
  std::shared_ptr<status_page::Chronicle> chronicle;
  Uploads uploads;
  int64_t memory_refusals = 0;
  bool draining = false;  // Connections are no longer kept alive.
  bool stopped = false;   // Nor is a new request waited for.
};

}  // namespace relight::http
