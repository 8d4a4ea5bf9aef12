#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "front/core/replica.h"
#include "tests/front/core/sim/fake_gallery.h"
#include "tests/front/core/sim/model.h"
#include "tests/front/core/sim/scenario.h"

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
    bool runs_draft() const;
  };

  FakeWorker(const ReplicaConfig& config, const WorkersReady& ready, KvMemory& memory,
             PassClock clock)
      : config_(config), ready_(ready), memory_(memory), clock_(clock) {}

  void accept(const protocol::StepPlan& plan);
  const std::deque<Step>& queue() const { return queue_; }
  protocol::StepResult run_oldest();
  // From here on its memory may have been damaged, and nothing will hear its guesses.
  void doom() { is_doomed_ = true; }
  // Dies in the oldest step, having written nonsense with good checksums where that step may write.
  void tear_oldest();

 private:
  Job accept(const protocol::Row& row);
  void list_blocks(Job& job) const;
  void check_limits(const Step& step) const;
  void check_sharing(const Step& step) const;
  protocol::RowResult run(const Job& job);
  void check_draft_order(const Job& job, bool feeds_head) const;
  void draft(const Step& step, protocol::StepResult& result);
  KvSlot& slot_at(protocol::BlockId block, int32_t slot);
  KvSlot& kv_slot(const Job& job, int32_t column, int32_t position);

  const ReplicaConfig& config_;
  const WorkersReady& ready_;
  KvMemory& memory_;
  PassClock clock_;
  const CacheShape shape_ = model_shape(config_, ready_);
  const int32_t columns_ = shape_.columns();
  FakeGallery gallery_{config_};
  // It is one column wide, and only the model's full group comes before it.
  const int32_t draft_column_ =
      shape_.groups.empty() || shape_.groups[0].is_draft ? 0 : shape_.groups[0].columns;
  std::map<protocol::Slot, Token> unread_;  // As `last_samples_` were before the present step.
  std::map<protocol::Slot, Job> slots_;
  std::map<protocol::Slot, Token> last_samples_;
  std::deque<Step> queue_;
  uint64_t tenants_ = 0;
  bool is_doomed_ = false;
  std::set<protocol::BlockId> condemned_;  // Reported as damaged, and perhaps still in a table.
};

}  // namespace relight::core::sim
