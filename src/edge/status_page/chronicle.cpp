#include "edge/status_page/chronicle.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace relight::status_page {
namespace {

// Each front counts these from nothing.
constexpr auto kFrontTotals = std::to_array<std::string_view>(
    {"prompt_tokens", "generated_tokens", "first_tokens", "seconds_to_first_tokens", "token_gaps",
     "seconds_between_tokens", "faults_total"});
constexpr auto kEndingNames = std::to_array<std::string_view>({"answered", "refused", "failed"});

std::string name_in(const json::value& document) {
  return std::string(document.at("model").as_string());
}

double number_or_zero(const json::value& value) {
  return value.is_number() ? value.to_number<double>() : 0;
}

// Leaves null.
json::array take_objects(json::value& list) {
  json::array objects;
  if (json::array* items = list.if_array()) {
    for (json::value& item : *items) {
      if (item.is_object()) objects.push_back(std::move(item));
    }
  }
  list = nullptr;
  return objects;
}

json::array devices_of(const json::array& workers) {
  json::array devices;
  for (const json::value& worker : workers) {
    const json::value* device = worker.get_object().if_contains("device");
    if (device != nullptr && *device != "" && std::ranges::count(devices, *device) == 0) {
      devices.push_back(*device);
    }
  }
  return devices;
}

}  // namespace

Chronicle::Chronicle(double now, const std::filesystem::path& report_folder)
    : started_(now), earlier_(report_folder) {}

void Chronicle::ModelPast::hear_front(json::object& document, double now) {
  const auto speaker = static_cast<int64_t>(number_or_zero(document["front_pid"]));
  // A front that a reload replaced may still have had an answer on its way.
  if (speaker == previous_front && speaker != front) return;
  if (speaker != front) {
    for (const auto& [name, total] : std::exchange(front_totals, {})) carried_totals[name] += total;
    previous_front = std::exchange(front, speaker);
    faults.end_open_faults(now);
  }
  for (const std::string_view name : kFrontTotals) {
    front_totals[name] = std::max(front_totals[name], number_or_zero(document[name]));
  }
  for (json::value& fault : take_objects(document["faults"])) {
    fault.get_object()["process"] = "worker";
    faults.add(std::move(fault.get_object()));
  }
  for (const char* name : {"max_model_len", "generates", "chats"}) lasting[name] = document[name];
}

void Chronicle::complete(json::array& documents, double now) {
  for (json::value& each : documents) {
    ModelPast& past = models_[name_in(each)];
    json::object& document = each.get_object();
    if (document.contains("workers")) past.hear_front(document, now);
    for (json::value& lost : take_objects(document["front_faults"])) {
      json::object& fault = lost.get_object();
      const std::string id = fmt::format("{:.0f}-front", 1e6 * number_or_zero(fault["time"]));
      fault["id"] = id;
      fault["process"] = "front";
      past.faults.add(std::move(fault));
    }

    json::array workers = take_objects(document["workers"]);
    if (json::array devices = devices_of(workers); !devices.empty()) {
      past.lasting["devices"] = std::move(devices);
    }
    document["workers"] = std::move(workers);
    document["devices"] = json::array();
    for (const auto& [name, value] : past.lasting) document[name] = value;
    for (const std::string_view name : kFrontTotals) {
      double total = past.carried_totals[name] + past.front_totals[name];
      if (name == "faults_total") total += number_or_zero(document["front_faults_total"]);
      document[name] = name.starts_with("seconds") ? json::value(total) : std::llround(total);
    }
    document.erase("front_faults");
    document.erase("front_faults_total");
    document["faults"] = past.faults.listed();
    document["silent_seconds"] = past.samples.silent_seconds();
  }
}

void Chronicle::sample(const json::array& documents, double now) {
  std::erase_if(models_, [&](const auto& model) {
    return std::ranges::count(documents, model.first, name_in) == 0;
  });
  for (const json::value& document : documents) {
    json::object figures;
    for (const std::string_view name : kQuantities) {
      if (const json::value* value = document.get_object().if_contains(name))
        figures[name] = *value;
    }
    for (size_t i = 0; i < kEndingNames.size(); ++i) figures[kEndingNames[i]] = requests_[i];
    models_[name_in(document)].samples.add(now, figures);
  }
}

void Chronicle::add_histories(json::array& documents, double since) const {
  for (json::value& document : documents) {
    document.get_object()["history"] = models_.at(name_in(document)).samples.after(since);
  }
}

void Chronicle::describe_server(json::object& status, double now) const {
  status["time"] = now;
  status["started"] = started_;
  status["uptime_seconds"] = std::max(now - started_, 0.0);
  for (size_t i = 0; i < kEndingNames.size(); ++i) status[kEndingNames[i]] = requests_[i];
  status["earlier_faults"] = earlier_.listed();
}

std::vector<Chronicle::WantedReport> Chronicle::take_reports_to_fetch() {
  std::vector<WantedReport> wanted;
  for (auto& [name, past] : models_) {
    for (std::string& id : past.faults.take_reports_to_fetch()) {
      wanted.push_back({.model = name, .id = std::move(id)});
    }
  }
  return wanted;
}

void Chronicle::keep_report(const WantedReport& wanted, std::string report) {
  const auto model = models_.find(wanted.model);
  if (model != models_.end()) model->second.faults.keep_report(wanted.id, std::move(report));
}

std::optional<std::string> Chronicle::report(std::string_view id) const {
  for (const auto& [name, past] : models_) {
    if (std::optional<std::string> kept = past.faults.report(id)) return kept;
  }
  return earlier_.report(id);
}

}  // namespace relight::status_page
