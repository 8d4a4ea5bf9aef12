#pragma once

// The items of a step's attention, which are the same for every layer. How they are cut changes no
// bit: see shaders/include/softmax.glsl.

#include <cstdint>
#include <span>
#include <vector>

#include "worker/backend/batch.h"
#include "worker/backend/gpu/vulkan/runtime/arguments.h"

namespace relight::backend::vulkan {

struct AttentionPlan {
  std::vector<AttentionItem> items;  // At most one for each row and each slot.
  std::vector<RowSlots> row_slots;
  int32_t slots_used = 0;
  int32_t most_item_rows = 0;
  double keys = 0;  // That all rows see together, if there is no window.
};

// A short span has too few queries to fill a card, so its segments become items of their own, each
// with a slot for each row's partial result. The longest contexts are served first.
AttentionPlan plan_attention(std::span<const SequenceSpan> spans, int32_t rows, int32_t slots);

}  // namespace relight::backend::vulkan
