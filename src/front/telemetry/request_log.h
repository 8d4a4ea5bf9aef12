#pragma once

#include <optional>

#include "common/base/result.h"
#include "common/options/settings.h"
#include "front/intake/job.h"
#include "front/request/reply.h"

namespace relight::engine {

// The only place from which a prompt or a reply can reach the log, and only if the flags ask.
class RequestLog {
 public:
  explicit RequestLog(const options::LogSettings& settings) : settings_(settings) {}

  void on_received(const Job& job) const;
  void on_delta(const Job& job, const Delta& delta) const;
  void on_ended(const Job& job, const std::optional<Error>& error) const;

 private:
  const options::LogSettings& settings_;
};

}  // namespace relight::engine
