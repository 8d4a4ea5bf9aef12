#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "front/core/replica.h"
#include "tests/front/core/sim/model.h"

namespace relight::core::sim {

// The memory that outlives workers.
struct KvSlot {
  uint64_t value = 0;
  std::optional<uint64_t> checksum;  // None if it was never written.
  bool overflowed = false;           // It holds NaN, as does all that reads it.
};
using KvMemory = std::vector<KvSlot>;

// One epoch's workers. It refuses any plan that breaks the protocol, and knows of a sequence only
// what plans have told it.
class FakeWorker {
 public:
  // A row, with all that its slot held when it arrived.
  struct Job {
    protocol::Row row;
    protocol::SequenceRecord record;
    std::vector<protocol::BlockId> blocks;
    uint64_t tenant = 0;  // Differs from record to record.
  };
  struct Step {
    protocol::StepPlan plan;
    std::vector<Job> jobs;

    int32_t tokens() const;
  };

  FakeWorker(const ReplicaConfig& config, const WorkersReady& ready, KvMemory& memory)
      : config_(config), ready_(ready), memory_(memory) {}

  void accept(const protocol::StepPlan& plan);
  const std::deque<Step>& queue() const { return queue_; }
  protocol::StepResult run_oldest();

 private:
  Job accept(const protocol::Row& row);
  void check_limits(const Step& step) const;
  void check_sharing(const Step& step) const;
  protocol::RowResult run(const Job& job);
  KvSlot& kv_slot(const Job& job, int32_t position, KvSlot& scratch);

  const ReplicaConfig& config_;
  const WorkersReady& ready_;
  KvMemory& memory_;
  std::map<protocol::Slot, Job> slots_;
  std::map<protocol::Slot, Token> last_samples_;
  std::deque<Step> queue_;
  uint64_t tenants_ = 0;
};

}  // namespace relight::core::sim
