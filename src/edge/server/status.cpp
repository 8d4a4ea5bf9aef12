#include "edge/server/status.h"

#include <chrono>
#include <cmath>
#include <utility>
#include <vector>

#include "common/base/text.h"
#include "edge/server/access_log.h"
#include "edge/server/questions.h"

// No operand of co_await here holds a lambda or a braced temporary: GCC 12 destroys those twice.

namespace relight::http {
namespace {

void add_health(json::object& document, const calls::Health& health) {
  document["state"] = health.state;
  document["healthy"] = health.healthy;
  document["degraded"] = health.degraded;
  document["detail"] = text_or_null(health.detail);
}

void add_fronts(json::object& document, const edge::Model& model) {
  json::array faults;
  for (const edge::FrontFault& lost : model.heritage().faults) {
    faults.push_back(
        {{"time", to_seconds(lost.time.time_since_epoch())},
         {"cause", name_of(lost.fault.cause)},
         {"detail", lost.fault.detail},
         {"requests", lost.requests},
         {"pause_seconds", lost.pause ? json::value(to_seconds(*lost.pause)) : json::value()}});
  }
  uint64_t total = 0;
  for (const uint64_t count : model.heritage().restarts) total += count;
  const std::optional<pid_t> pid =
      model.current() != nullptr ? model.current()->front_pid() : std::nullopt;
  // A front that answered has named itself, though another may have its place by now.
  document.emplace("front_pid", pid ? json::value(*pid) : json::value());
  document["front_faults"] = std::move(faults);
  document["front_faults_total"] = total;
}

json::value describe_reload(const std::optional<edge::Roster::LastReload>& reload) {
  if (!reload) return nullptr;
  return {{"time", to_seconds(reload->time.time_since_epoch())},
          {"state", reload->state},
          {"detail", text_or_null(reload->detail)}};
}

// For each model, what its front answers to /status, with what only the edge knows.
Task<json::array> describe_models(Site& site) {
  const edge::Models models = site.roster->models();
  calls::Call call = new_call("GET", "/status");
  const std::vector<calls::Whole> answers =
      co_await ask_each(current_lineages(models), std::move(call), kStatusPatience);
  json::array documents;
  for (size_t i = 0; i < models.size(); ++i) {
    json::object document = object_in(answers[i]);
    document["model"] = models[i]->name();
    add_health(document, models[i]->health());
    add_fronts(document, *models[i]);
    documents.emplace_back(std::move(document));
  }
  site.chronicle->complete(documents, unix_now());
  co_return documents;
}

// At once, since a front that dies takes its reports with it.
Task<> fetch_reports(Site& site) {
  const auto wanted = site.chronicle->take_reports_to_fetch();
  for (const status_page::Chronicle::WantedReport& report : wanted) {
    std::vector<edge::Lineage*> lineages;
    for (const auto& model : site.roster->models()) {
      if (model->name() == report.model) lineages = model->lineages();
    }
    calls::Call call = new_call("GET", std::string(kCrashReportRoute));
    call.parameter = report.id;
    std::vector<calls::Whole> answers =
        co_await ask_each(std::move(lineages), std::move(call), kStatusPatience);
    for (calls::Whole& answer : answers) {
      if (answer.status == 200) site.chronicle->keep_report(report, std::move(answer.body));
    }
  }
}

}  // namespace

double unix_now() { return to_seconds(std::chrono::system_clock::now().time_since_epoch()); }

// The top level is one model's, as if it were alone, but for what is said of the whole server.
Task<calls::Whole> report_status(Site& site, calls::Call call) {
  const std::optional<std::string> given = query_parameter(call.query, "since");
  const std::optional<double> since = parse_whole<double>(given.value_or("0"));
  if (!since || std::isnan(*since)) {
    co_return to_whole(api::error_response(400, "'since' must be a time in seconds since 1970."));
  }
  const std::string chosen = site.roster->model_for({}, call.query).name();
  json::array models = co_await describe_models(site);
  json::object status = models.front().get_object();
  for (const json::value& model : models) {
    if (model.at("model").get_string() == chosen) status = model.get_object();
  }
  if (given) site.chronicle->add_histories(models, *since);
  add_health(status, site.roster->health());
  site.chronicle->describe_server(status, unix_now());
  status["version"] = site.rules->plan.version;
  status["reload"] = describe_reload(site.roster->last_reload());
  status["models"] = std::move(models);
  co_return json_answer(status);
}

Task<calls::Whole> find_crash_report(Site& site, calls::Call call) {
  co_await fetch_reports(site);
  std::optional<std::string> report = site.chronicle->report(call.parameter);
  if (!report) {
    co_return to_whole(api::error_response(404, "/status lists no such fault with a report."));
  }
  api::Response found{.body = *std::move(report)};
  co_return to_whole(std::move(found));
}

Task<> take_sample(Site& site) {
  const json::array models = co_await describe_models(site);
  site.chronicle->sample(models, unix_now());
  co_await fetch_reports(site);
}

void count_request(status_page::Chronicle& chronicle, int status, const json::object& work) {
  using Ending = status_page::Chronicle::Ending;
  if (status == kClientHungUp) return;
  if (status >= 400) {
    return chronicle.count_request(status < 500 || status == 503 ? Ending::kRefused
                                                                 : Ending::kFailed);
  }
  // A stream that ends with an error began with 200.
  const json::value* outcome = work.if_contains("outcome");
  const bool failed = outcome != nullptr && *outcome == "failed";
  chronicle.count_request(failed ? Ending::kFailed : Ending::kAnswered);
}

}  // namespace relight::http
