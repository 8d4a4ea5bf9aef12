#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "common/base/function_ref.h"
#include "common/protocol/step.h"
#include "front/core/cache/block_table.h"
#include "front/core/events.h"
#include "front/core/sequence_spec.h"

namespace relight::core {

// What recovery allows the next step.
struct StepPolicy {
  int32_t token_limit = 0;
  bool features = true;     // Graphs, speculation and prefix reuse.
  bool quarantine = false;  // Its sequences are suspects, and run as plainly as they can.
  FunctionRef<bool(SequenceId)> includes;
};

// What speculation adds to a row.
struct RowDrafts {
  std::vector<Token> guesses;
  protocol::DraftOrder order;
};

// What the front remembers of a row: enough to check and commit its result, to blame it for a fault
// and to describe it in a report, even if its sequence has left.
struct PlannedRow {
  std::optional<SequenceId> sequence;  // A probe has none.
  uint64_t fingerprint = 0;
  bool indivisible = false;
  RowShape shape;  // Without the blocks.
  BlockTable::View blocks;
  std::vector<Token> draft;
  int32_t prompt_logprobs = kNoLogprobs;
};

struct PlannedStep {
  protocol::StepId id = 0;
  bool allow_graphs = true;
  bool is_probe = false;
  std::vector<PlannedRow> rows;
  std::vector<BlockCheck> checks;
  bool feeds_head = false;
  std::optional<int32_t> drafting_rank;  // The first that has gone on to the draft network.

  // A row that only looks counts as one, so that it can be blamed.
  int32_t tokens() const {
    int32_t sum = 0;
    for (const PlannedRow& row : rows) sum += std::max(row.shape.count, 1);
    return sum;
  }
};

}  // namespace relight::core
