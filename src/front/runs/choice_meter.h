#pragma once

#include <cstdint>

#include "front/intake/job.h"
#include "front/request/timeline.h"
#include "front/telemetry/metrics.h"

namespace relight::engine {

// Times one choice, and counts it in the metrics.
class ChoiceMeter {
 public:
  ChoiceMeter(Metrics& metrics, const Job& job, const JobPrompt& prompt);

  // Only the first call counts: a sequence that moves to another replica is scheduled again.
  void on_scheduled(int32_t replica, int32_t cached_tokens);
  // An earlier front counted its prompt and these tokens.
  void resume(const ChoiceSoFar& so_far);
  void on_output(int64_t tokens);
  void end(Outcome outcome);

  const Timeline& timeline() const { return timeline_; }

 private:
  Metrics& metrics_;
  Tenant& tenant_;
  Timeline timeline_;
  bool is_resumed_ = false;
};

}  // namespace relight::engine
