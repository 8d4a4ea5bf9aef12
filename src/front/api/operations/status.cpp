// One model's part of what the status page shows.

#include <unistd.h>

#include "common/base/version.h"
#include "front/api/handlers.h"
#include "front/api/reading/fields.h"
#include "front/api/writing/json_text.h"

namespace relight::api {
namespace {

std::string id_of(const engine::FaultStatus& fault) {
  const auto time = std::chrono::floor<std::chrono::microseconds>(fault.time);
  return fmt::format("{}-{}", time.time_since_epoch().count(), fault.replica);
}

Object describe_worker(const engine::WorkerStatus& worker) {
  return Object()
      .add("replica", worker.replica)
      .add("rank", worker.rank)
      .add("host", worker.host)
      .add("pid", worker.pid > 0 ? std::optional(worker.pid) : std::nullopt)
      .add("device", worker.device)
      .add("epoch", worker.epoch)
      .add("state", engine::name_of(worker.state));
}

Object describe_fault(const engine::FaultStatus& fault) {
  return Object()
      .add("id", id_of(fault))
      .add("time", to_seconds(fault.time.time_since_epoch()))
      .add("replica", fault.replica)
      .add("rank", fault.rank)
      .add("cause", fault.cause)
      .add("detail", fault.detail)
      .add("requests", fault.requests)
      .add("pause_seconds", fault.pause ? std::optional(to_seconds(*fault.pause)) : std::nullopt)
      .add("has_report", fault.crash_report != nullptr)
      .add("crash_report_file", unless_empty(fault.crash_report_file));
}

}  // namespace

Result<Answer> report_status(const Context& context) {
  const engine::Status status = context.engine.status();
  const engine::ModelInfo model = context.engine.model();
  Array workers;
  for (const engine::WorkerStatus& worker : status.workers) workers.add(describe_worker(worker));
  Array faults;
  for (const engine::FaultStatus& fault : status.faults) faults.add(describe_fault(fault));
  return Response{.body = Object()
                              .add("state", engine::name_of(status.health.state))
                              .add("degraded", status.health.degraded)
                              .add("detail", unless_empty(status.health.detail))
                              .add("version", version())
                              .add("front_pid", ::getpid())
                              .add("model", model.names.front())
                              .add("max_model_len", model.max_model_len)
                              .add("generates", model.generates)
                              .add("batch_invariant", model.is_batch_invariant)
                              .add("chats", !model.chat_template.empty())
                              .add("uptime_seconds", to_seconds(status.uptime))
                              .add("running", status.running)
                              .add("waiting", status.waiting)
                              .add("kv_usage", status.kv_usage)
                              .add("prompt_tokens", status.prompt_tokens)
                              .add("generated_tokens", status.generated_tokens)
                              .add("first_tokens", status.first_tokens)
                              .add("seconds_to_first_tokens", status.seconds_to_first_tokens)
                              .add("token_gaps", status.token_gaps)
                              .add("seconds_between_tokens", status.seconds_between_tokens)
                              .add("workers", workers)
                              .add("faults", faults)
                              .add("faults_total", status.faults_seen)
                              .take()};
}

Result<Answer> find_crash_report(const Context& context) {
  for (const engine::FaultStatus& fault : context.engine.status().faults) {
    if (id_of(fault) != context.call.parameter || !fault.crash_report) continue;
    return Response{.body = *fault.crash_report};
  }
  return make_error(ErrorKind::kNotFound, "The fault {} is not among those that /status lists.",
                    quote(context.call.parameter));
}

}  // namespace relight::api
