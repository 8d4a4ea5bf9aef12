#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "front/core/replica.h"
#include "tests/front/core/sim/fake_gallery.h"
#include "tests/front/core/sim/model.h"

namespace relight::core::sim {

// The memory that outlives workers.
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
    uint64_t tenant = 0;                   // Differs from record to record.
    std::vector<protocol::BlockId> named;  // All that it reads or writes.
    std::vector<protocol::BlockId> written;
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
  // Dies in the oldest step, having written nonsense with good checksums where that step may write.
  void tear_oldest();

 private:
  Job accept(const protocol::Row& row);
  void list_blocks(Job& job) const;
  void check_limits(const Step& step) const;
  void check_sharing(const Step& step) const;
  protocol::RowResult run(const Job& job);
  KvSlot& slot_at(protocol::BlockId block, int32_t slot);
  KvSlot& kv_slot(const Job& job, int32_t column, int32_t position);

  const ReplicaConfig& config_;
  const WorkersReady& ready_;
  KvMemory& memory_;
  const CacheShape shape_ = model_shape(config_, ready_);
  const int32_t columns_ = shape_.columns();
  FakeGallery gallery_{config_};
  std::map<protocol::Slot, Job> slots_;
  std::map<protocol::Slot, Token> last_samples_;
  std::deque<Step> queue_;
  uint64_t tenants_ = 0;
};

}  // namespace relight::core::sim
