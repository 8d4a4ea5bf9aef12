#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "edge/status_page/earlier_faults.h"
#include "edge/status_page/fault_list.h"
#include "edge/status_page/samples.h"

namespace relight::status_page {

// The past that /status tells of. A front knows only its own, so the edge keeps this, and feeds it
// each model's *document*: what its front answers to /status, or with no front what the edge knows.
// Times are seconds since 1970. It has no clock, and reads no file but the crash reports.
class Chronicle {
 public:
  enum class Ending : uint8_t { kAnswered, kRefused, kFailed };

  Chronicle(double now, const std::filesystem::path& report_folder);

  void count_request(Ending ending) { ++requests_.at(static_cast<size_t>(ending)); }

  // Learns from every model's document, and makes its totals and faults those of all its fronts.
  void complete(json::array& documents, double now);
  // Once a second, with completed documents. A model that has none is forgotten.
  void sample(const json::array& documents, double now);
  void add_histories(json::array& documents, double since) const;
  // What is known of the server and not of a model.
  void describe_server(json::object& status, double now) const;

  struct WantedReport {
    std::string model;
    std::string id;
  };
  std::vector<WantedReport> take_reports_to_fetch();
  void keep_report(const WantedReport& wanted, std::string report);
  std::optional<std::string> report(std::string_view id) const;

 private:
  struct ModelPast {
    void hear_front(json::object& document, double now);

    int64_t front = 0;  // Process ids.
    int64_t previous_front = 0;
    std::map<std::string_view, double> carried_totals;  // Of the fronts before this one.
    std::map<std::string_view, double> front_totals;
    json::object lasting;  // What stays true of the model while it has no front.
    FaultList faults;
    Samples samples;
  };

  double started_;
  EarlierFaults earlier_;
  std::array<uint64_t, 3> requests_{};  // By Ending.
  std::map<std::string, ModelPast, std::less<>> models_;
};

}  // namespace relight::status_page
