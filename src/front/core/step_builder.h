#pragma once

#include <cstdint>
#include <vector>

#include "front/core/cache/kv_cache.h"
#include "front/core/sequence.h"
#include "front/core/step.h"

namespace relight::core {

// Writes a step twice: as the worker is told it, and as the front remembers it.
class StepBuilder {
 public:
  StepBuilder(KvCache& kv, protocol::Epoch epoch, protocol::StepId id, bool allow_graphs);

  // Plans the sequence's next `count` positions and then the guesses. It has blocks for them all.
  void add_row(Sequence& sequence, int32_t count, RowDrafts drafts = {});
  // To that row, which then need have no positions.
  void add_looks(const Sequence& sequence, std::vector<LookShape> looks);

  bool empty() const { return plan.rows.empty(); }

  protocol::StepPlan plan;
  PlannedStep step;

 private:
  void tell_news(Sequence& sequence, protocol::Row& row);
  void remember(const Sequence& sequence, const protocol::Row& row);

  KvCache& kv_;
};

}  // namespace relight::core
