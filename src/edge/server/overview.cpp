#include "edge/server/overview.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "common/base/logging/log_output.h"
#include "edge/server/questions.h"
#include "edge/status_page/status_page.h"

// No operand of co_await here holds a lambda or a braced temporary: GCC 12 destroys those twice.

namespace relight::http {
namespace {

using Wholes = std::vector<calls::Whole>;

constexpr std::optional<Duration> kStatusPatience = std::chrono::seconds(1);
constexpr std::optional<Duration> kScrapePatience = std::chrono::seconds(2);

calls::Whole json_answer(const json::object& body) { return to_whole({.body = to_json(body)}); }

// Empty unless it succeeded.
json::object object_in(const calls::Whole& answer) {
  Result<json::value> body = parse_json(answer.body);
  return answer.status == 200 && body && body->is_object() ? std::move(body->get_object())
                                                           : json::object();
}

json::value text_or_null(const std::string& text) {
  return text.empty() ? json::value() : json::value(text);
}

std::vector<edge::Lineage*> current_lineages(const edge::Models& models) {
  std::vector<edge::Lineage*> lineages;
  for (const auto& model : models) lineages.push_back(model->current());
  return lineages;
}

std::vector<edge::Lineage*> all_lineages(const edge::Roster& roster) {
  std::vector<edge::Lineage*> lineages;
  for (const auto& model : roster.known_models())
    std::ranges::copy(model->lineages(), std::back_inserter(lineages));
  return lineages;
}

calls::Whole verdict(const calls::Health& health, bool good) {
  calls::Whole answer = json_answer({{"status", health.state},
                                     {"degraded", health.degraded},
                                     {"detail", text_or_null(health.detail)}});
  answer.status = good ? 200 : 503;
  if (!good) answer.headers.emplace_back("Retry-After", "1");
  return answer;
}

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
  document["front_pid"] = pid ? json::value(*pid) : json::value();
  document["front_faults"] = std::move(faults);
  document["front_faults_total"] = total;
}

json::value describe_reload(const std::optional<edge::Roster::LastReload>& reload) {
  if (!reload) return nullptr;
  return {{"time", to_seconds(reload->time.time_since_epoch())},
          {"state", reload->state},
          {"detail", text_or_null(reload->detail)}};
}

Task<calls::Whole> report_health(Site& site, calls::Call /*call*/) {
  const calls::Health health = site.roster->health();
  co_return verdict(health, health.healthy);
}

Task<calls::Whole> report_readiness(Site& site, calls::Call /*call*/) {
  const calls::Health health = site.roster->health();
  co_return verdict(health, health.ready);
}

Task<calls::Whole> report_version(Site& site, calls::Call /*call*/) {
  json::object body;
  body["version"] = site.rules->plan.version;
  co_return json_answer(body);
}

Task<calls::Whole> report_metrics(Site& site, calls::Call call) {
  // Each lineage keeps its answer, which also stands in for a front that is slow.
  co_await ask_each(all_lineages(*site.roster), std::move(call), kScrapePatience);
  edge::Exposition all = site.roster->metrics();
  all.raise("relight:log_lines_dropped_total", static_cast<double>(log::dropped_lines()));
  all.raise("relight:request_memory_refusals_total", static_cast<double>(site.memory_refusals));
  all.add_text(
      fmt::format("# HELP relight:edge_memory_bytes What the edge holds for open requests: bodies, "
                  "journals and replies.\n"
                  "# TYPE relight:edge_memory_bytes gauge\n"
                  "relight:edge_memory_bytes {}\n",
                  site.rules->budget->usage().bytes));
  api::Response response{.content_type = "text/plain; version=0.0.4; charset=utf-8",
                         .body = all.text()};
  co_return to_whole(std::move(response));
}

Task<calls::Whole> report_load(Site& site, calls::Call call) {
  const Wholes answers =
      co_await ask_each(all_lineages(*site.roster), std::move(call), kStatusPatience);
  int64_t load = 0;
  for (const calls::Whole& answer : answers) {
    const json::object body = object_in(answer);
    if (const json::value* open = body.if_contains("server_load"))
      load += open->to_number<int64_t>();
  }
  for (const edge::Lineage* lineage : all_lineages(*site.roster)) load += lineage->waiting_calls();
  json::object body;
  body["server_load"] = load;
  co_return json_answer(body);
}

Task<calls::Whole> list_models(Site& site, calls::Call call) {
  const Wholes answers =
      co_await ask_each(current_lineages(site.roster->models()), std::move(call), std::nullopt);
  if (std::ranges::count(answers, 200, &calls::Whole::status) == 0) co_return answers.front();
  json::array cards;
  for (const calls::Whole& answer : answers) {
    json::object list = object_in(answer);
    if (const json::array* some = list["data"].if_array())
      cards.insert(cards.end(), some->begin(), some->end());
  }
  json::object body;
  body["object"] = "list";
  body["data"] = std::move(cards);
  co_return json_answer(body);
}

Task<calls::Whole> show_status_page(Site& /*site*/, calls::Call call) {
  const std::string nonce = std::move(call.secret);
  api::Response page{.content_type = "text/html; charset=utf-8", .body = status_page::html(nonce)};
  page.headers.emplace_back("Content-Security-Policy", status_page::policy(nonce));
  co_return to_whole(std::move(page));
}

// The top level is one model's, as if it were alone, but for the health, which is the server's.
Task<calls::Whole> report_status(Site& site, calls::Call call) {
  const std::string chosen = site.roster->model_for({}, call.query).name();
  json::array models = co_await describe_models(site, call.query);
  json::object status = models.front().get_object();
  for (const json::value& model : models) {
    if (model.at("model").get_string() == chosen) status = model.get_object();
  }
  add_health(status, site.roster->health());
  status["version"] = site.rules->plan.version;
  status["reload"] = describe_reload(site.roster->last_reload());
  status["models"] = std::move(models);
  co_return json_answer(status);
}

struct OwnRoute {
  std::string_view path;
  Task<calls::Whole> (*handler)(Site&, calls::Call);
};

constexpr OwnRoute kOwnRoutes[] = {
    {"/health", report_health},    {"/ping", report_health},     {"/ready", report_readiness},
    {"/readyz", report_readiness}, {"/version", report_version}, {"/metrics", report_metrics},
    {"/load", report_load},        {"/v1/models", list_models},  {"/", show_status_page},
    {"/status", report_status},
};

}  // namespace

bool concerns_whole_server(const calls::Route& route) {
  return std::ranges::count(kOwnRoutes, route.path, &OwnRoute::path) > 0;
}

Task<calls::Whole> answer_for_server(Site& site, const calls::Route& route, calls::Call call) {
  return std::ranges::find(kOwnRoutes, route.path, &OwnRoute::path)->handler(site, std::move(call));
}

Task<json::array> describe_models(Site& site, std::string query) {
  const edge::Models models = site.roster->models();
  calls::Call call = new_call("GET", "/status");
  call.query = std::move(query);
  const Wholes answers =
      co_await ask_each(current_lineages(models), std::move(call), kStatusPatience);
  json::array documents;
  for (size_t i = 0; i < models.size(); ++i) {
    json::object document = object_in(answers[i]);
    document["model"] = models[i]->name();
    add_health(document, models[i]->health());
    add_fronts(document, *models[i]);
    documents.emplace_back(std::move(document));
  }
  co_return documents;
}

}  // namespace relight::http
