#include "edge/server/overview.h"

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>
#include <vector>

#include "common/base/logging/log_output.h"
#include "edge/server/questions.h"
#include "edge/server/status.h"
#include "edge/status_page/status_page.h"

// No operand of co_await here holds a lambda or a braced temporary: GCC 12 destroys those twice.

namespace relight::http {
namespace {

using Wholes = std::vector<calls::Whole>;

constexpr std::optional<Duration> kScrapePatience = std::chrono::seconds(2);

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

struct OwnRoute {
  std::string_view path;
  Task<calls::Whole> (*handler)(Site&, calls::Call);
};

constexpr OwnRoute kOwnRoutes[] = {
    {"/health", report_health},
    {"/ping", report_health},
    {"/ready", report_readiness},
    {"/readyz", report_readiness},
    {"/version", report_version},
    {"/metrics", report_metrics},
    {"/load", report_load},
    {"/v1/models", list_models},
    {"/", show_status_page},
    {"/status", report_status},
    {kCrashReportRoute, find_crash_report},
};

}  // namespace

bool concerns_whole_server(const calls::Route& route) {
  return std::ranges::count(kOwnRoutes, route.path, &OwnRoute::path) > 0;
}

Task<calls::Whole> answer_for_server(Site& site, const calls::Route& route, calls::Call call) {
  return std::ranges::find(kOwnRoutes, route.path, &OwnRoute::path)->handler(site, std::move(call));
}

}  // namespace relight::http
