#pragma once

#include <cstdint>

#include "common/base/function_ref.h"
#include "common/base/result.h"
#include "worker/backend/batch.h"

namespace relight::backend {

// Real faults for --inject-fault.
enum class DeviceFault : uint8_t { kIllegalAccess, kSpin, kOutOfMemory };

// Takes a step from its batch to its output. If DeviceUsage::overlaps_steps, a second step may be
// prepared and run before the first is collected.
class StepRunner {
 public:
  virtual ~StepRunner() = default;

  // Does the host's planning.
  virtual Result<void> prepare(const Batch& batch) = 0;
  // Calls `forward`, which calls the operations, or replays a capture of it.
  virtual void run(FunctionRef<void()> forward) = 0;
  virtual bool can_collect() = 0;
  // Waits for the oldest step that has been run. A device's failure surfaces here.
  virtual Result<BatchOutput> collect() = 0;

  // While no step waits: does a few milliseconds of what would delay a later one, if there is any.
  virtual bool work_ahead() { return false; }

  virtual Result<void> provoke(DeviceFault fault) = 0;
};

}  // namespace relight::backend
