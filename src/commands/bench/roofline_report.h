#pragma once

#include <map>
#include <span>

#include "commands/bench/report.h"
#include "commands/bench/step_profiles.h"

namespace relight::bench {

struct Peaks {
  double bytes_per_second = 0;
  std::map<Encoding, double> operations_per_second;  // Without any, only bandwidth is a limit.
  double float32_per_second = 0;                     // 0 unless the model has states.

  double seconds_to_read(const backend::Work& work) const { return work.bytes / bytes_per_second; }
  double seconds_to_compute(const backend::Work& work) const;
};

// The peaks, and for each step its operations: their share of it, and of their own limit.
void report_roofline(const Peaks& peaks, std::span<const ProfiledStep> steps, Report& report);

}  // namespace relight::bench
