#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "common/base/draft_method.h"
#include "common/base/result.h"
#include "common/protocol/cache_bounds.h"
#include "common/protocol/step.h"
#include "worker/loop/steps/sequence.h"

namespace relight::worker {

// What the back end was sized for.
struct Limits {
  int32_t vocabulary = 0;
  int32_t max_model_len = 0;
  int32_t slots = 0;
  int32_t step_tokens = 0;
  int32_t max_logprobs = 0;
  int32_t max_loras = 0;
  int32_t block_size = 0;
  int32_t blocks = 0;
  bool is_encoder = false;
  bool pools_whole_sequences = false;
  bool overlaps_steps = false;
  TowerShape tower;
  int32_t view_tokens = 0;
  DraftMethod draft_method = DraftMethod::kNone;
};

// The sequences that the front has told this worker about.
class SlotTable {
 public:
  explicit SlotTable(const Limits& limits, CacheShape cache = CacheShape::plain())
      : limits_(limits), cache_(std::move(cache)), slots_(limits.slots) {}

  // Takes in the plan's records and what its rows add. Success means that no kernel can be led out
  // of bounds by the plan. After an error, which names no token, the table is useless.
  Result<void> apply(const protocol::StepPlan& plan);

  const Sequence& operator[](protocol::Slot slot) const { return *slots_[slot]; }
  const Limits& limits() const { return limits_; }
  // Says where the embeddings of one of a slot's views lie.
  void show(protocol::Slot slot, size_t view, const float* values) {
    slots_[slot]->show(view, values);
  }

 private:
  Result<void> admit(const protocol::SequenceRecord& record);
  Result<void> extend(const protocol::Row& row);
  Result<void> check_row(const protocol::Row& row) const;
  Result<void> check_output(const protocol::Row& row) const;
  Result<void> check_draft_orders(const protocol::StepPlan& plan) const;
  Result<void> check_batch(std::span<const protocol::Row> rows) const;
  protocol::CacheBounds bounds() const { return {cache_, limits_.blocks, limits_.block_size}; }

  Limits limits_;
  CacheShape cache_;
  std::vector<std::optional<Sequence>> slots_;
};

}  // namespace relight::worker
