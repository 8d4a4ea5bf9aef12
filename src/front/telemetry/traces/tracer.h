#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "common/base/result.h"
#include "common/options/settings.h"
#include "front/intake/job.h"
#include "front/request/timeline.h"
#include "front/telemetry/traces/otlp.h"
#include "front/telemetry/traces/trace_environment.h"
#include "front/telemetry/traces/trace_exporter.h"

namespace relight::engine {

// Sends a span for each request to an OTLP collector, from a thread of its own. A collector that is
// slow or away costs spans, and nothing else.
class Tracer {
 public:
  explicit Tracer(const options::LogSettings& settings);

  void record(const Job& job, const Timeline& timeline, const std::optional<Error>& error);

 private:
  void export_until(const std::stop_token& stop);
  std::string random_id(size_t bytes);

  const TraceSampler sampler_ = TraceSampler::from_environment();
  const otlp::Pairs resource_;
  TraceExporter exporter_;
  std::mt19937_64 random_{std::random_device()()};
  std::mutex mutex_;
  std::condition_variable_any filled_;
  std::vector<otlp::Span> queue_;
  bool overflowed_ = false;  // Since the queue was last emptied.
  std::jthread sender_;      // Sends what is left when it is stopped.
};

}  // namespace relight::engine
