#include "front/telemetry/traces/trace_exporter.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <condition_variable>
#include <ctime>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "common/base/environment.h"
#include "common/base/logging/log.h"
#include "common/base/text.h"
#include "front/telemetry/traces/otlp.h"
#include "front/telemetry/traces/trace_environment.h"

namespace relight::engine {
namespace {

using SteadyClock = std::chrono::steady_clock;

// These three are those of OpenTelemetry's Python SDK.
constexpr int kExportTries = 6;
constexpr double kBackoffJitter = 0.2;
constexpr Duration kExportTimeout = std::chrono::seconds(10);

constexpr Duration kExportTimeoutWhenStopping = std::chrono::seconds(3);
constexpr Duration kStopCheckInterval = std::chrono::milliseconds(100);

// Each of OpenTelemetry's variables has a form for traces alone, which comes first.
std::optional<std::string> exporter_variable(const std::string& name) {
  const auto own = environment_variable("OTEL_EXPORTER_OTLP_TRACES_" + name);
  return own ? own : environment_variable("OTEL_EXPORTER_OTLP_" + name);
}

// At most a day, so that it can be added to a time.
std::optional<Duration> parse_wait(std::string_view seconds) {
  const double number = parse_whole<double>(seconds).value_or(-1);
  if (!(number >= 0)) return std::nullopt;
  return from_seconds(std::min(number, 86400.0));
}

// In seconds, as vLLM's SDK reads it. The specification has milliseconds.
Duration configured_timeout() {
  const std::optional<std::string> text = exporter_variable("TIMEOUT");
  if (!text) return kExportTimeout;
  const Duration timeout = parse_wait(*text).value_or(Duration::zero());
  if (timeout > Duration::zero()) return timeout;
  log::warning(
      "OTEL_EXPORTER_OTLP_TIMEOUT must be a positive number of seconds, so it is ignored.");
  return kExportTimeout;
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

// Not compressed, then the length.
std::string grpc_frame(std::string_view message) {
  const uint32_t length = ::htonl(static_cast<uint32_t>(message.size()));
  std::string frame(1, '\0');
  return frame.append(reinterpret_cast<const char*>(&length), sizeof length).append(message);
}

// Seconds, or a date.
std::optional<Duration> parse_retry_after(std::string_view header) {
  std::tm date{};
  if (::strptime(std::string(header).c_str(), "%a, %d %b %Y %H:%M:%S GMT", &date) == nullptr) {
    return parse_wait(header);
  }
  return std::chrono::seconds(std::clamp<int64_t>(::timegm(&date) - std::time(nullptr), 0, 86400));
}

struct ExportFault {
  Error error;
  bool may_pass = true;
  std::optional<Duration> asked_wait;
};

std::optional<ExportFault> fault_in(const Result<client::Response>& response) {
  if (!response) return ExportFault{.error = response.error()};
  const std::string_view grpc_status = response->header("grpc-status").value_or("0");
  if (grpc_status != "0") {
    // Cancelled, deadline exceeded, exhausted, aborted, out of range, unavailable, and data lost.
    constexpr std::array<std::string_view, 7> kPassing = {"1", "4", "8", "10", "11", "14", "15"};
    return ExportFault{
        .error = make_error(ErrorKind::kSystem, "The collector answered with gRPC status {:.8}.",
                            grpc_status),
        .may_pass = std::ranges::count(kPassing, grpc_status) > 0,
        .asked_wait = otlp::retry_delay(response->header("grpc-status-details-bin").value_or(""),
                                        response->header("google.rpc.retryinfo-bin").value_or(""))};
  }
  if (response->ok()) return std::nullopt;
  const int status = response->status;
  return ExportFault{.error = make_error(ErrorKind::kSystem,
                                         "The collector answered with HTTP status {}.", status),
                     .may_pass = status == 429 || (status >= 502 && status <= 504),
                     .asked_wait = parse_retry_after(response->header("retry-after").value_or(""))};
}

// A collector that hangs must not hold up the server's exit for the whole timeout.
Result<client::Response> exchange_with_collector(client::Request request,
                                                 const std::stop_token& stop) {
  std::optional<Result<client::Response>> outcome;
  // A new connection each time, since libcurl 7.88 cannot reuse one with prior knowledge.
  client::Client client;
  client.start(std::move(request), {},
               [&](Result<client::Response> got) { outcome = std::move(got); });
  while (!outcome && !stop.stop_requested()) client.poll(kStopCheckInterval);
  const auto deadline = SteadyClock::now() + kExportTimeoutWhenStopping;
  while (!outcome && SteadyClock::now() < deadline) client.poll(kStopCheckInterval);
  if (outcome) return *std::move(outcome);
  return make_error(ErrorKind::kSystem, "The collector did not answer before the server stopped.");
}

void sleep_unless_stopped(Duration duration, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, duration, [] { return false; });
}

}  // namespace

TraceExporter::TraceExporter(const options::LogSettings& settings)
    : over_http_(settings.otlp_over_http),
      pattern_{.method = client::Method::kPost,
               .url = over_http_ ? settings.otlp_traces_endpoint
                                 : grpc_url(settings.otlp_traces_endpoint),
               .timeout = configured_timeout(),
               .http2_only = !over_http_,
               .tls = {.authorities = exporter_variable("CERTIFICATE"),
                       .certificate = exporter_variable("CLIENT_CERTIFICATE"),
                       .key = exporter_variable("CLIENT_KEY")}} {
  std::vector<std::string>& headers = pattern_.headers;
  for (const auto& [name, value] : parse_variable_pairs(exporter_variable("HEADERS").value_or(""),
                                                        "OTEL_EXPORTER_OTLP_HEADERS")) {
    headers.push_back(fmt::format("{}: {}", name, value));
  }
  if (over_http_) {
    headers.emplace_back("Content-Type: application/x-protobuf");
  } else {
    headers.insert(headers.end(), {"Content-Type: application/grpc", "TE: trailers"});
  }
}

Result<void> TraceExporter::send(std::string_view message, const std::stop_token& stop) {
  const auto deadline = SteadyClock::now() + pattern_.timeout;
  client::Request request = pattern_;
  request.body = over_http_ ? std::string(message) : grpc_frame(message);
  std::uniform_real_distribution spread(1 - kBackoffJitter, 1 + kBackoffJitter);
  for (int tries = 1;; ++tries) {
    const std::optional<ExportFault> fault = fault_in(exchange_with_collector(request, stop));
    if (!fault) return {};
    const Duration backoff = from_seconds((1 << (tries - 1)) * spread(jitter_));
    const Duration wait = fault->asked_wait.value_or(backoff);
    request.timeout = deadline - SteadyClock::now() - wait;
    if (!fault->may_pass || tries == kExportTries || stop.stop_requested() ||
        request.timeout < std::chrono::milliseconds(1)) {
      return fault->error;
    }
    sleep_unless_stopped(wait, stop);
  }
}

}  // namespace relight::engine
