#pragma once

// The files of crash reports, which a front writes and the next edge lists.

#include <chrono>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace relight {

inline constexpr std::string_view kCrashReportPrefix = "relight-crash-";

// For a report that this process writes at that time.
std::string crash_report_name(std::chrono::system_clock::time_point time);

// The oldest first. A folder that cannot be read has none.
std::vector<std::filesystem::path> crash_reports_in(const std::filesystem::path& folder);

}  // namespace relight
