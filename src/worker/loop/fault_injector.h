#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/clock.h"
#include "common/protocol/injected_fault.h"
#include "worker/backend/cache_storage.h"
#include "worker/backend/step_runner.h"
#include "worker/loop/step_gate.h"

namespace relight::worker {

// Causes the real faults that --inject-fault asks for, and holds steps at the gate.
class FaultInjector {
 public:
  FaultInjector() = default;
  static Result<FaultInjector> create(const std::vector<std::string>& spellings,
                                      uint64_t earlier_steps, StepGate gate = {});

  // Call it for every plan, before its batch runs. One that only `looks` is a step too.
  Result<void> before(const backend::Batch& batch, backend::StepRunner& steps,
                      backend::CacheStorage& caches, int32_t block_size, bool looks);
  Result<void> before_drafting(backend::StepRunner& steps) const;

 private:
  bool is_due(const protocol::InjectedFault& fault, const backend::Batch& batch) const;

  std::vector<protocol::InjectedFault> faults_;
  StepGate gate_;
  int64_t step_ = 0;
};

// How much longer --inject-fault makes the disk take over each block.
Duration disk_delay(const std::vector<std::string>& spellings);

}  // namespace relight::worker
