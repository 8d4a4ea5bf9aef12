#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "common/protocol/step.h"
#include "front/core/block_hash.h"

namespace relight::core {

// Counts who holds each block of KV, and finds full blocks by their contents. A cached block that
// nobody holds is free, and keeps its contents until no empty block is left.
class BlockPool {
 public:
  explicit BlockPool(int32_t blocks = 0);

  int32_t size() const { return static_cast<int32_t>(blocks_.size()); }
  int32_t free_blocks() const { return static_cast<int32_t>(empty_.size() + evictable_.size()); }
  int32_t holders(protocol::BlockId block) const { return blocks_[block].holders; }
  bool is_free(protocol::BlockId block) const { return blocks_[block].holders == 0; }

  // There must be a free block.
  protocol::BlockId allocate();
  // The block must be held or cached.
  void share(protocol::BlockId block);
  void release(protocol::BlockId block);

  std::optional<protocol::BlockId> find(const BlockHash& hash) const;
  // The block must be held. Nothing happens if another has the same contents.
  void cache(protocol::BlockId block, const BlockHash& hash);
  void uncache(protocol::BlockId block);

  // A worker that dies may have written anywhere.
  void distrust_all() { ++generation_; }
  // Returns whether it was trusted already.
  bool trust(protocol::BlockId block);

 private:
  struct Block {
    int32_t holders = 0;
    uint32_t trusted_in = 0;
    std::optional<BlockHash> hash;
    std::list<protocol::BlockId>::iterator place;  // In `evictable_`, if it is free and cached.
  };

  std::vector<Block> blocks_;
  std::vector<protocol::BlockId> empty_;    // A stack, so that few pages are ever touched.
  std::list<protocol::BlockId> evictable_;  // Least recently used first.
  std::unordered_map<BlockHash, protocol::BlockId, BlockHash::Bucket> cached_;
  uint32_t generation_ = 0;
};

}  // namespace relight::core
