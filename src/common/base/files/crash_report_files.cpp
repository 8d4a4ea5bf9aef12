#include "common/base/files/crash_report_files.h"

#include <fmt/chrono.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

namespace relight {

std::string crash_report_name(std::chrono::system_clock::time_point time) {
  const std::chrono::nanoseconds fraction = time.time_since_epoch() % std::chrono::seconds(1);
  return fmt::format("{}{:%Y%m%dT%H%M%S}.{:09}Z-{}.json", kCrashReportPrefix,
                     fmt::gmtime(std::chrono::system_clock::to_time_t(time)), fraction.count(),
                     ::getpid());
}

std::vector<std::filesystem::path> crash_reports_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> reports;
  std::error_code ignored;
  for (std::filesystem::directory_iterator entry(folder, ignored), end; entry != end;
       entry.increment(ignored)) {
    const std::filesystem::path& file = entry->path();
    if (file.filename().string().starts_with(kCrashReportPrefix) && file.extension() == ".json") {
      reports.push_back(file);
    }
  }
  std::ranges::sort(reports);  // Their names sort by age.
  return reports;
}

}  // namespace relight
