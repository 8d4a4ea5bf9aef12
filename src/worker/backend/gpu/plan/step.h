#pragma once

#include "worker/backend/gpu/plan/step_plan.h"

namespace relight::backend::gpu {

// The step that is being queued.
struct Step {
  StepPlan plan;
  const std::byte* packet = nullptr;  // The plan's, on the device.

  // With the pages of one column of the block tables.
  StepRows rows(int32_t column = 0) const {
    return {.tokens = plan.tokens.in(packet),
            .adapters = plan.adapters.in(packet),
            .positions = plan.positions.in(packet),
            .remaining = plan.remaining.in(packet),
            .page_starts = plan.page_starts.in(packet) + int64_t{column} * (plan.rows + 1),
            .pages = plan.pages.in(packet),
            .live_count = plan.live_count.in(packet),
            .count = plan.rows,
            .coordinates = plan.coordinates.in(packet),
            .view_ends = plan.view_ends.in(packet)};
  }

  StepStates states() const {
    return {.spans = plan.state_spans.in(packet),
            .lists = plan.pages.in(packet),
            .count = plan.state_span_count,
            .state_blocks = plan.state_blocks};
  }
};

}  // namespace relight::backend::gpu
