#include "front/telemetry/tracer.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <sstream>
#include <utility>

#include "common/base/environment.h"
#include "common/base/log.h"
#include "common/client/http.h"

namespace relight::engine {
namespace {

constexpr size_t kSpansQueued = 4096;
constexpr size_t kSpansWorthSending = 512;
constexpr Duration kSendInterval = std::chrono::seconds(1);
constexpr Duration kSendTimeout = std::chrono::seconds(3);

// 0.7, where a plain conversion would give 0.699999988079071.
double as_written(float value) { return std::stod(fmt::to_string(value)); }

std::vector<otlp::Attribute> attributes_of(const Job& job, const Timeline& timeline) {
  std::vector<otlp::Attribute> attributes = {
      {"gen_ai.request.id", job.id},
      {"gen_ai.request.n", int64_t{job.n}},
      {"gen_ai.request.top_p", as_written(job.pattern.sampling.top_p)},
      {"gen_ai.request.temperature", as_written(job.pattern.sampling.temperature)},
      {"gen_ai.request.max_tokens", int64_t{timeline.max_tokens}},
      {"gen_ai.usage.prompt_tokens", timeline.prompt_tokens},
      {"gen_ai.usage.completion_tokens", timeline.generated_tokens}};
  const auto add_latency = [&](std::string_view name, Time from, Time to) {
    attributes.emplace_back(name, to_seconds(to - from));
  };
  add_latency("gen_ai.latency.e2e", timeline.arrived, timeline.ended);
  if (!timeline.scheduled || !timeline.first_output) return attributes;
  add_latency("gen_ai.latency.time_in_queue", timeline.arrived, *timeline.scheduled);
  add_latency("gen_ai.latency.time_to_first_token", timeline.arrived, *timeline.first_output);
  add_latency("gen_ai.latency.time_in_model_prefill", *timeline.scheduled, *timeline.first_output);
  add_latency("gen_ai.latency.time_in_model_decode", *timeline.first_output, timeline.last_output);
  add_latency("gen_ai.latency.time_in_model_inference", *timeline.scheduled, timeline.last_output);
  return attributes;
}

// Each of OpenTelemetry's variables has a form for traces alone, which comes first.
std::optional<std::string> exporter_variable(const std::string& name) {
  const auto own = environment_variable("OTEL_EXPORTER_OTLP_TRACES_" + name);
  return own ? own : environment_variable("OTEL_EXPORTER_OTLP_" + name);
}

// "name=value,name=value", with percent escapes.
std::vector<std::string> configured_headers() {
  std::istringstream list(exporter_variable("HEADERS").value_or(""));
  std::vector<std::string> headers;
  for (std::string name, value;
       std::getline(list >> std::ws, name, '=') && std::getline(list, value, ',');) {
    headers.push_back(fmt::format("{}: {}", name, client::unescape(value)));
  }
  return headers;
}

// As the SDK reads an endpoint: the scheme decides on TLS, and without one a variable does.
std::string grpc_url(std::string_view endpoint) {
  const bool insecure = exporter_variable("INSECURE").value_or("true") != "false";
  const bool uses_tls =
      endpoint.starts_with("https://") || (!endpoint.starts_with("http://") && !insecure);
  if (const size_t scheme = endpoint.find("://"); scheme != std::string_view::npos) {
    endpoint.remove_prefix(scheme + 3);
  }
  return fmt::format("{}://{}/opentelemetry.proto.collector.trace.v1.TraceService/Export",
                     uses_tls ? "https" : "http", endpoint.substr(0, endpoint.find('/')));
}

client::Request export_request(const options::LogSettings& settings, std::string message) {
  client::Request request{.method = client::Method::kPost,
                          .headers = configured_headers(),
                          .timeout = kSendTimeout,
                          .tls = {.authorities = exporter_variable("CERTIFICATE"),
                                  .certificate = exporter_variable("CLIENT_CERTIFICATE"),
                                  .key = exporter_variable("CLIENT_KEY")}};
  if (settings.otlp_over_http) {
    request.url = settings.otlp_traces_endpoint;
    request.headers.emplace_back("Content-Type: application/x-protobuf");
    request.body = std::move(message);
    return request;
  }
  request.url = grpc_url(settings.otlp_traces_endpoint);
  request.http2_only = true;
  request.headers.insert(request.headers.end(), {"Content-Type: application/grpc", "TE: trailers"});
  // gRPC's frame: not compressed, then the length.
  const uint32_t length = ::htonl(static_cast<uint32_t>(message.size()));
  request.body.push_back('\0');
  request.body.append(reinterpret_cast<const char*>(&length), sizeof length).append(message);
  return request;
}

Result<void> send(client::Client& client, client::Request request) {
  const client::Response response = TRY(client.send(std::move(request)));
  const std::string_view grpc_status = response.header("grpc-status").value_or("0");
  if (response.ok() && grpc_status == "0") return {};
  return make_error(ErrorKind::kSystem, "The collector answered with HTTP status {}{}.",
                    response.status,
                    grpc_status == "0" ? "" : fmt::format(" and gRPC status {}", grpc_status));
}

}  // namespace

Tracer::Tracer(const options::LogSettings& settings)
    : settings_(settings), exporter_([this](const std::stop_token& stop) { export_until(stop); }) {}

void Tracer::record(const Job& job, const Timeline& timeline, const std::optional<Error>& error) {
  const otlp::Parent parent =
      otlp::parse_traceparent(job.traceparent).value_or(otlp::Parent{.trace_id = random_id(16)});
  if (!parent.sampled) return;
  const auto now = std::chrono::system_clock::now();
  otlp::Span span{.trace_id = parent.trace_id,
                  .span_id = random_id(8),
                  .parent_id = parent.span_id,
                  .name = "llm_request",
                  .start = now - (timeline.ended - timeline.arrived),
                  .end = now,
                  .attributes = attributes_of(job, timeline),
                  .failed = error.has_value()};
  const std::scoped_lock lock(mutex_);
  if (queue_.size() < kSpansQueued) queue_.push_back(std::move(span));
  if (queue_.size() == kSpansWorthSending) filled_.notify_one();
}

void Tracer::export_until(const std::stop_token& stop) {
  bool was_failing = false;
  for (bool is_last = false; !is_last;) {
    std::unique_lock lock(mutex_);
    filled_.wait_for(lock, stop, kSendInterval,
                     [&] { return queue_.size() >= kSpansWorthSending; });
    is_last = stop.stop_requested();
    const std::vector<otlp::Span> spans = std::exchange(queue_, {});
    lock.unlock();
    if (spans.empty()) continue;
    // A new connection each time, since libcurl 7.88 cannot reuse one with prior knowledge.
    client::Client client;
    const Result<void> sent =
        send(client, export_request(settings_, otlp::encode(settings_.otlp_service_name, spans)));
    if (!sent && !was_failing) log::warning("Traces are being lost. {}", sent.error().message);
    was_failing = !sent;
  }
}

std::string Tracer::random_id(size_t bytes) {
  std::string id(bytes, '\0');
  std::ranges::generate(id, [&] { return static_cast<char>(random_()); });
  return id;
}

}  // namespace relight::engine
