#include "edge/status_page/earlier_faults.h"

#include <set>
#include <system_error>
#include <utility>

#include "common/base/files/file.h"

namespace relight::status_page {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kReportPrefix = "relight-crash-";

// Their names sort by age.
std::set<fs::path> latest_reports(const fs::path& folder) {
  std::set<fs::path> files;
  std::error_code ignored;
  for (fs::directory_iterator entry(folder, ignored); entry != fs::directory_iterator();
       entry.increment(ignored)) {
    const fs::path& file = entry->path();
    if (!file.filename().string().starts_with(kReportPrefix) || file.extension() != ".json")
      continue;
    files.insert(file);
    if (files.size() > EarlierFaults::kRead) files.erase(files.begin());
  }
  return files;
}

}  // namespace

EarlierFaults::EarlierFaults(const fs::path& folder) {
  for (const fs::path& file : latest_reports(folder)) {
    Result<json::object> report = read_json_object(file);
    if (!report) continue;
    json::object* fault = (*report)["fault"].if_object();
    if (fault == nullptr || !(*fault)["cause"].is_string() || !(*report)["unix_time"].is_int64()) {
      continue;
    }
    const std::string id = file.stem().string().substr(kReportPrefix.size());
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
