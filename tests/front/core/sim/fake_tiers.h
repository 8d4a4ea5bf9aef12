#pragma once

#include <array>
#include <deque>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "common/protocol/step.h"
#include "tests/front/core/sim/fake_worker.h"
#include "tests/front/core/sim/scenario.h"

namespace relight::core::sim {

// Host memory, the disk, and every pool's labels. A copy runs at any moment that the protocol
// allows, so one that the front failed to fence, or believed too soon, changes some output.
class FakeTiers {
 public:
  FakeTiers(const Scenario& scenario, KvMemory& device);

  protocol::Inventory inventory() const;
  bool is_copying() const;

  void on_plan(const protocol::StepPlan& plan);
  // These two are of the oldest step.
  void before_rows();
  protocol::CopyReport after_rows();

  // Each lane's first copy is left half done, with good checksums.
  void on_death();
  void lose_memory();
  void damage_host(int32_t percent);

 private:
  struct DiskBlock {
    KvMemory slots;
    protocol::CacheKey key;
    size_t index = 0;
  };

  void launch_next();
  void run_some();
  void run_first(protocol::Lane lane);
  bool run(const protocol::Copy& copy, size_t index);
  std::span<KvSlot> block_in(KvMemory& memory, int32_t block) const;

  const Scenario& scenario_;
  KvMemory& device_;
  Random random_;
  KvMemory host_;
  std::map<int32_t, DiskBlock> disk_;
  std::map<std::pair<protocol::Tier, int32_t>, protocol::Label> labels_;

  std::deque<protocol::CacheOrders> orders_;  // Of the steps in flight.
  size_t launched_ = 0;
  std::array<std::deque<protocol::Copy>, protocol::kLanes> lanes_;
  protocol::CopyReport report_;
};

}  // namespace relight::core::sim
