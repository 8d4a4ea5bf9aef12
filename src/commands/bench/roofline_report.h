#pragma once

#include <span>

#include "commands/bench/report.h"
#include "commands/bench/step_profiles.h"
#include "commands/bench/work.h"

namespace relight::bench {

// The peaks, and for each step its operations: their share of it, and of their own limit.
void report_roofline(const Peaks& peaks, std::span<const ProfiledStep> steps, Report& report);

}  // namespace relight::bench
