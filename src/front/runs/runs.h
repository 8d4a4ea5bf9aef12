#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/base/result.h"
#include "common/protocol/injected_fault.h"
#include "front/intake/job.h"
#include "front/runs/lane.h"
#include "front/runs/run.h"
#include "front/telemetry/request_log.h"
#include "front/telemetry/traces/tracer.h"
#include "front/threads/event_loop.h"

namespace relight::engine {

// Every request that is being served. Only those to which something happened cost any time.
class Runs {
 public:
  Runs(const Workshop& workshop, EventLoop& loop, const RequestLog& log, Tracer* tracer,
       const std::vector<std::string>& injected_faults);

  // Accepts the job, unless it is known to kill workers.
  void start(Job job);
  void stop_all(const Error& error);

  // Lets each request start and drop sequences.
  void settle();
  // Hands readers their updates. It comes last, so that the workers need not wait for it.
  void deliver();

  void report_adapters() const;

 private:
  using RunId = uint64_t;

  void suffer_injected_faults(Token token) const;

  const Workshop& workshop_;
  EventLoop& loop_;
  const RequestLog& log_;
  Tracer* const tracer_;                                  // Null if traces are off.
  std::vector<protocol::InjectedFault> injected_faults_;  // Only those of the front.
  std::unordered_map<RunId, Run> runs_;
  std::set<RunId> unsettled_;
  std::set<RunId> undelivered_;
  RunId last_id_ = 0;
};

// Answers a job that will not run.
void refuse(Job job, const Error& error);

}  // namespace relight::engine
