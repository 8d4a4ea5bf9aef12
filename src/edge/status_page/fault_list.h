#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/base/numeric.h"

namespace relight::status_page {

// The latest faults of one model, with their crash reports, whichever front saw them.
class FaultList {
 public:
  static constexpr size_t kKept = 32;
  // Past this, the oldest reports are let go.
  static constexpr size_t kReportBytes = 16 * kMiB;

  // A fault as /status lists it. One that is known already is brought up to date.
  void add(json::object fault);
  // Their front has gone, and with it whatever it had not told.
  void end_open_faults(double time);

  // The ids whose reports a front has. Each is returned once.
  std::vector<std::string> take_reports_to_fetch();
  void keep_report(std::string_view id, std::string report);
  std::optional<std::string> report(std::string_view id) const;

  // Oldest first.
  json::array listed() const;

 private:
  struct Entry {
    std::string id;
    double time = 0;
    json::object fields;
    bool was_fetched = false;
    std::string report;
  };

  std::deque<Entry> entries_;
};

}  // namespace relight::status_page
