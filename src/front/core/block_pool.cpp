#include "front/core/block_pool.h"

#include <numeric>
#include <utility>

#include "common/base/check.h"

namespace relight::core {

using protocol::BlockId;

BlockPool::BlockPool(int32_t blocks) : blocks_(blocks), empty_(blocks) {
  std::iota(empty_.rbegin(), empty_.rend(), 0);
}

BlockId BlockPool::allocate() {
  RELIGHT_CHECK(free_blocks() > 0);
  if (empty_.empty()) uncache(evictable_.front());
  const BlockId block = empty_.back();
  empty_.pop_back();
  blocks_[block].holders = 1;
  trust(block);
  return block;
}

void BlockPool::share(BlockId block) {
  if (is_free(block)) evictable_.erase(blocks_[block].place);
  ++blocks_[block].holders;
}

void BlockPool::release(BlockId block) {
  RELIGHT_CHECK(!is_free(block));
  Block& state = blocks_[block];
  if (--state.holders > 0) return;
  if (state.hash) {
    state.place = evictable_.insert(evictable_.end(), block);
  } else {
    empty_.push_back(block);
  }
}

std::optional<BlockId> BlockPool::find(const BlockHash& hash) const {
  const auto found = cached_.find(hash);
  if (found == cached_.end()) return std::nullopt;
  return found->second;
}

void BlockPool::cache(BlockId block, const BlockHash& hash) {
  if (cached_.try_emplace(hash, block).second) blocks_[block].hash = hash;
}

void BlockPool::uncache(BlockId block) {
  Block& state = blocks_[block];
  if (!state.hash) return;
  cached_.erase(*state.hash);
  state.hash.reset();
  if (is_free(block)) {
    evictable_.erase(state.place);
    empty_.push_back(block);
  }
}

bool BlockPool::trust(BlockId block) {
  return std::exchange(blocks_[block].trusted_in, generation_) == generation_;
}

}  // namespace relight::core
