#include "front/telemetry/traces/tracer.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "common/base/logging/log.h"

namespace relight::engine {
namespace {

constexpr size_t kSpansQueued = 4096;
constexpr size_t kSpansWorthSending = 512;
constexpr Duration kSendInterval = std::chrono::seconds(1);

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

}  // namespace

Tracer::Tracer(const options::LogSettings& settings)
    : resource_(resource_from_environment(settings.otlp_service_name)),
      exporter_(settings),
      sender_([this](const std::stop_token& stop) { export_until(stop); }) {}

void Tracer::record(const Job& job, const Timeline& timeline, const std::optional<Error>& error) {
  const std::optional<otlp::Parent> parent = otlp::parse_traceparent(job.traceparent);
  const std::string trace_id = parent ? parent->trace_id : random_id(16);
  if (!sampler_.samples(trace_id, parent ? std::optional(parent->sampled) : std::nullopt)) return;
  const auto now = std::chrono::system_clock::now();
  otlp::Span span{.trace_id = trace_id,
                  .span_id = random_id(8),
                  .parent_id = parent ? parent->span_id : std::string(),
                  .name = "llm_request",
                  .start = now - (timeline.ended - timeline.arrived),
                  .end = now,
                  .attributes = attributes_of(job, timeline),
                  .failed = error.has_value()};
  const std::scoped_lock lock(mutex_);
  overflowed_ |= queue_.size() == kSpansQueued;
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
    const bool overflowed = std::exchange(overflowed_, false);
    lock.unlock();
    if (spans.empty()) continue;
    Result<void> sent = exporter_.send(otlp::encode(resource_, spans), stop);
    if (sent && overflowed) sent = make_error(ErrorKind::kOverloaded, "The collector is too slow.");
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
