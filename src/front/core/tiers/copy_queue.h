#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <vector>

#include "common/protocol/step.h"
#include "front/core/cache/block_pool.h"

namespace relight::core {

// One visit of some contents to an entry of the device. Its ticket is void once the entry is empty.
struct Arrival {
  Entry entry = kNoEntry;
  uint64_t ticket = 0;
};

// What the front remembers of a copy.
struct Transfer {
  protocol::Route route = protocol::Route::kStore;
  BlockHash key;
  Entry from = kNoEntry;
  Entry to = kNoEntry;
  Arrival arrival;        // Of a load, and of the read before it.
  bool recycles = false;  // A write to blocks that the disk has room for already.

  protocol::CopyId id = 0;
  int32_t blocks = 0;
  protocol::StepId step = 0;  // Whose plan has it, once one does.
  bool failed = false;
};

// The copies that have been ordered and not yet acknowledged.
class CopyQueue {
 public:
  protocol::CopyId add(Transfer transfer, const BlockPool& from, const BlockPool& to);

  const std::deque<Transfer>& in(protocol::Lane lane) const {
    return lanes_[static_cast<size_t>(lane)];
  }
  bool empty() const;
  bool has_unsent() const { return !unsent_.empty(); }

  std::vector<protocol::Copy> send(protocol::StepId step);
  // Those that the report of this step ends. It is not believed of any that it cannot know.
  std::vector<Transfer> take_ended(protocol::StepId step, const protocol::CopyReport& report);
  // All of them, as failed.
  std::vector<Transfer> abandon();

 private:
  std::array<std::deque<Transfer>, protocol::kLanes> lanes_;
  std::vector<protocol::Copy> unsent_;
  protocol::CopyId last_id_ = 0;
};

}  // namespace relight::core
