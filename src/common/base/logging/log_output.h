#pragma once

// Standard error, for a process that must not stop when its reader does.

#include <cstdint>
#include <string>
#include <string_view>

#include "common/base/clock.h"
#include "common/base/logging/log.h"

namespace relight::log {

// A file is written at once. For a pipe, a socket or a terminal the text joins a queue, which
// another thread writes, or is dropped if that is full.
void output(std::string text);

// Waits for the queue to empty, but not past `patience`, nor if an earlier wait was in vain and
// the queue has not emptied since.
void flush(Duration patience);

// By this process, so far.
uint64_t dropped_lines();

// A line of the log, with its level and time.
std::string format_line(Level level, std::string_view message);

}  // namespace relight::log
