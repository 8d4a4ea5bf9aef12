#include "worker/backend/gpu/vulkan/plan/attention_plan.h"

#include <algorithm>
#include <functional>
#include <limits>

#include "common/base/numeric.h"
#include "worker/backend/gpu/plan/step_plan.h"

namespace relight::backend::vulkan {
namespace {

constexpr int32_t kEverySegment = std::numeric_limits<int32_t>::max();

int32_t end_of(const SequenceSpan* span) { return span->first_position + span->count; }

// Segments are folded in order, so only the first part may have more than one.
void add_parts(AttentionPlan& plan, const SequenceSpan& span, int32_t segments, int32_t parts) {
  for (int32_t part = 0; part < parts; ++part) {
    const int32_t end = segments - parts + part + 1;
    plan.items.push_back({.first_row = span.first_row,
                          .rows = span.count,
                          .first_segment = part == 0 ? 0 : end - 1,
                          .end_segment = end,
                          .slot = plan.slots_used + part,
                          .slot_step = parts});
  }
  for (int32_t i = 0; i < span.count; ++i, plan.slots_used += parts) {
    plan.row_slots[span.first_row + i] = {plan.slots_used, parts};
  }
}

// Later rows see more keys, so they start first.
void add_whole(AttentionPlan& plan, const SequenceSpan& span) {
  for (int32_t first = (span.count - 1) / kQueries * kQueries; first >= 0; first -= kQueries) {
    plan.items.push_back({.first_row = span.first_row + first,
                          .rows = std::min(kQueries, span.count - first),
                          .end_segment = kEverySegment,
                          .slot = -1});
  }
}

}  // namespace

AttentionPlan plan_attention(std::span<const SequenceSpan> spans, int32_t rows, int32_t slots) {
  AttentionPlan plan{.row_slots = std::vector<RowSlots>(rows)};
  std::vector<const SequenceSpan*> longest_first;
  for (const SequenceSpan& span : spans) longest_first.push_back(&span);
  std::ranges::sort(longest_first, std::greater(), end_of);
  for (const SequenceSpan* span : longest_first) {
    const int32_t segments = ceil_div(end_of(span), kSegment);
    const int32_t parts = std::min(segments, (slots - plan.slots_used) / span->count);
    if (span->count <= kMaxDecodeSpan && parts > 1) {
      add_parts(plan, *span, segments, parts);
    } else {
      add_whole(plan, *span);
    }
    plan.most_item_rows = std::max(plan.most_item_rows, std::min(span->count, kQueries));
    plan.keys += static_cast<double>(span->count) * end_of(span);
  }
  return plan;
}

}  // namespace relight::backend::vulkan
