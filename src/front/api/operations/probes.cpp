// What orchestrators, routers and dashboards ask.

#include <map>

#include "front/api/handlers.h"
#include "front/api/reading/fields.h"
#include "front/api/writing/json_text.h"

namespace relight::api {
namespace {

std::string_view replica_status(engine::State state) {
  if (state == engine::State::kFailed) return "dead";
  const bool working = state == engine::State::kServing || state == engine::State::kDraining;
  return working ? "healthy" : "unhealthy";
}

}  // namespace

Result<Answer> report_metrics(const Context& context) {
  return Response{.content_type = "text/plain; version=0.0.4; charset=utf-8",
                  .body = context.engine.metrics()};
}

Result<Answer> report_load(const Context& context) {
  return Response{.body =
                      Object().add("server_load", context.engine.status().open_requests).take()};
}

Result<Answer> report_replicas(const Context& context) {
  std::map<int32_t, engine::State> states;
  for (const engine::WorkerStatus& worker : context.engine.status().workers) {
    states[worker.replica] = worker.state;
  }
  Array engines;
  for (const auto& [replica, state] : states) {
    engines.add(Object().add("id", replica).add("status", replica_status(state)));
  }
  return Response{.body = Object()
                              .add("schema_version", 1)
                              .add("total_engines", states.size())
                              .add("engines", engines)
                              .take()};
}

Result<Answer> accept_retry(const Context& context) {
  context.body.require("instruction");
  context.body.one_of("instruction", {"retry"});
  TRY(context.body.check());
  return Response{.status = 202,
                  .body = Object().add("message", "Relight retries by itself.").take()};
}

}  // namespace relight::api
