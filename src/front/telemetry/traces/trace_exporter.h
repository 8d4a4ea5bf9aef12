#pragma once

#include <random>
#include <stop_token>
#include <string>
#include <string_view>

#include "common/base/result.h"
#include "common/client/http.h"
#include "common/options/settings.h"

namespace relight::engine {

// Delivers encoded spans to an OTLP collector, by gRPC or HTTP.
class TraceExporter {
 public:
  explicit TraceExporter(const options::LogSettings& settings);

  // Tries again after a fault that OTLP calls passing, until its time is up. Once `stop` is
  // requested, it makes one more short try.
  Result<void> send(std::string_view message, const std::stop_token& stop);

 private:
  bool over_http_;
  client::Request pattern_;  // With the time for all tries as its timeout.
  std::minstd_rand jitter_{std::random_device()()};
};

}  // namespace relight::engine
