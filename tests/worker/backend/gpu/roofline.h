#pragma once

// What each vendor supplies to roofline.cpp.

#include <memory>
#include <string>

#include "commands/bench/roofline_report.h"
#include "common/base/function_ref.h"
#include "worker/backend/device.h"

namespace relight::backend {

struct MeasuredCard {
  std::unique_ptr<Device> device;
  std::string description;
  bench::Peaks peaks;
};

// The one that a first worker would take.
Result<MeasuredCard> measure_card();

// The mean of several runs, each of which is queued by `work`.
Result<double> seconds_for(FunctionRef<Result<void>()> work, FunctionRef<Result<void>()> finish);

}  // namespace relight::backend
