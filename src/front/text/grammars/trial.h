#pragma once

// llguidance limits the size of what it builds, but not all the work on the way: a schema of a few
// kilobytes can take minutes, gigabytes or the whole stack, and a thread cannot be stopped. So each
// new grammar is compiled once in a fork of this process, which can.

#include <chrono>
#include <cstddef>

#include "common/base/function_ref.h"
#include "common/base/result.h"

namespace relight::text {

struct TrialLimits {
  std::chrono::seconds processor_time;
  size_t memory_bytes;
};

// Runs `work`, whose effects are lost, and gives the bytes that it left allocated. `work` must
// not sleep; if it meets a lock that another thread held, it is run again. Passing a limit is an
// invalid request; any other error says nothing about `work`.
Result<size_t> run_trial(const TrialLimits& limits, FunctionRef<void()> work);

}  // namespace relight::text
