#include "worker/backend/fixed_blocks.h"

#include <numeric>
#include <utility>

namespace relight::backend {

FixedBlocks::FixedBlocks(const CacheShape& shape, int32_t slots, int32_t lines) : slots_(slots) {
  for (Holdings& slot : slots_) {
    slot.table = take(lines * shape.columns());
    slot.state = take(shape.state_blocks);
    slot.save.blocks = take(shape.state_blocks);
  }
}

void FixedBlocks::assign(SequenceSpan& span) {
  Holdings& slot = slots_[span.slot];
  span.blocks = slot.table;
  if (slot.state.empty()) return;
  std::swap(slot.state, slot.save.blocks);
  slot.save.position = span.first_position + span.count;
  if (span.first_position > 0) span.state = slot.state;
  span.saves = {&slot.save, 1};
}

std::vector<int32_t> FixedBlocks::take(int32_t blocks) {
  std::vector<int32_t> taken(blocks);
  std::iota(taken.begin(), taken.end(), std::exchange(count_, count_ + blocks));
  return taken;
}

}  // namespace relight::backend
