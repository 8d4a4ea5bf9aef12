#include "edge/status_page/earlier_faults.h"

#include <algorithm>
#include <span>
#include <utility>

#include "common/base/files/crash_report_files.h"
#include "common/base/files/file.h"

namespace relight::status_page {

EarlierFaults::EarlierFaults(const std::filesystem::path& folder) {
  const std::vector<std::filesystem::path> files = crash_reports_in(folder);
  for (const auto& file : std::span(files).last(std::min(files.size(), kRead))) {
    Result<json::object> report = read_json_object(file);
    if (!report) continue;
    json::object* fault = (*report)["fault"].if_object();
    if (fault == nullptr || !(*fault)["cause"].is_string() || !(*report)["unix_time"].is_int64()) {
      continue;
    }
    const std::string id = file.stem().string().substr(kCrashReportPrefix.size());
    listed_.push_back(json::object{{"id", id},
                                   {"process", "worker"},
                                   {"time", (*report)["unix_time"].get_int64()},
                                   {"has_report", true},
                                   {"crash_report_file", file.string()}});
    json::object& entry = listed_.back().get_object();
    for (const char* name : {"cause", "detail", "rank"}) entry[name] = (*fault)[name];
    for (const char* name : {"replica", "gave_up"}) entry[name] = (*report)[name];
    files_.emplace(id, file);
  }
}

std::optional<std::string> EarlierFaults::report(std::string_view id) const {
  const auto file = files_.find(id);
  if (file == files_.end()) return std::nullopt;
  Result<std::string> text = read_file(file->second);
  return text ? std::optional(*std::move(text)) : std::nullopt;
}

}  // namespace relight::status_page
