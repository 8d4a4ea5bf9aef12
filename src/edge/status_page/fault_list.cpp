#include "edge/status_page/fault_list.h"

#include <algorithm>
#include <utility>

namespace relight::status_page {

void FaultList::add(json::object fault) {
  if (!fault["id"].is_string() || !fault["time"].is_number()) return;
  std::string id(fault["id"].get_string());
  if (const auto known = std::ranges::find(entries_, id, &Entry::id); known != entries_.end()) {
    known->fields = std::move(fault);
    return;
  }
  const auto time = fault["time"].to_number<double>();
  entries_.insert(std::ranges::upper_bound(entries_, time, {}, &Entry::time),
                  {.id = std::move(id), .time = time, .fields = std::move(fault)});
  if (entries_.size() > kKept) entries_.pop_front();
}

void FaultList::end_open_faults(double time) {
  for (Entry& entry : entries_) {
    json::value& pause = entry.fields["pause_seconds"];
    if (pause.is_null()) pause = std::max(time - entry.time, 0.0);
  }
}

std::vector<std::string> FaultList::take_reports_to_fetch() {
  std::vector<std::string> ids;
  for (Entry& entry : entries_) {
    if (entry.fields["has_report"] == true && !std::exchange(entry.was_fetched, true)) {
      ids.push_back(entry.id);
    }
  }
  return ids;
}

void FaultList::keep_report(std::string_view id, std::string report) {
  const auto found = std::ranges::find(entries_, id, &Entry::id);
  if (found == entries_.end()) return;
  found->report = std::move(report);
  size_t bytes = 0;
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry) {
    bytes += entry->report.size();
    if (bytes > kReportBytes) std::string().swap(entry->report);
  }
}

std::optional<std::string> FaultList::report(std::string_view id) const {
  const auto found = std::ranges::find(entries_, id, &Entry::id);
  if (found == entries_.end() || found->report.empty()) return std::nullopt;
  return found->report;
}

json::array FaultList::listed() const {
  json::array faults;
  for (const Entry& entry : entries_) {
    faults.emplace_back(entry.fields).get_object()["has_report"] = !entry.report.empty();
  }
  return faults;
}

}  // namespace relight::status_page
