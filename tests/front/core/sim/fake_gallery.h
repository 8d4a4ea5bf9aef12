#pragma once

#include <cstdint>
#include <map>

#include "front/core/replica.h"
#include "tests/front/core/sim/scenario.h"

namespace relight::core::sim {

inline constexpr int32_t kMostViewTokens = 6;

// One row may overrun its share, to reach the end of a view.
inline int32_t most_step_tokens(const ReplicaConfig& config) {
  return config.max_num_batched_tokens + (config.tower.seen_whole ? kMostViewTokens : 0);
}

// One epoch's views. It refuses a stage out of turn, a view that is unfinished, and more than fits.
class FakeGallery {
 public:
  explicit FakeGallery(const ReplicaConfig& config) : config_(config) {}

  void forget(const protocol::StepPlan& plan);
  void look(const protocol::SequenceRecord& record, const protocol::Row& row);
  // 0 for text.
  uint64_t seen_at(const protocol::SequenceRecord& record, int32_t position) const;

 private:
  struct Entry {
    int32_t tokens = 0;
    int32_t stages_done = 0;
    uint8_t pixel = 0;
  };

  int64_t bytes() const;

  const ReplicaConfig& config_;
  std::map<ViewKey, Entry> entries_;
};

uint64_t seen_at(const SequenceSpec& spec, int32_t position);

// A tower, a gallery that is often too small, and a few pictures that many prompts share.
void add_pictures(Scenario& scenario);

}  // namespace relight::core::sim
