#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <optional>
#include <unordered_map>
#include <vector>

#include "common/protocol/step.h"
#include "front/core/cache/block_hash.h"

namespace relight::core {

// Blocks that are allocated, shared and evicted together: one group's part of a line of a block
// table, or a state. It goes by the number of its first block.
using Entry = protocol::BlockId;
inline constexpr Entry kNoEntry = kNoBlock;

// Whether a cached entry lies where hits come.
enum class Prospect : uint8_t { kSlim, kGood };

// Counts who holds each entry, and finds entries by their contents. A cached entry that nobody
// holds is free, and keeps its contents until no empty block is left.
class BlockPool {
 public:
  explicit BlockPool(int32_t blocks = 0);

  int32_t size() const { return static_cast<int32_t>(next_.size()); }
  int32_t free_blocks() const;

  int32_t holders(Entry entry) const { return entries_[entry].holders; }
  bool is_free(Entry entry) const { return holders(entry) == 0; }
  int32_t size_of(Entry entry) const { return entries_[entry].size; }
  void append_blocks(Entry entry, std::vector<protocol::BlockId>& blocks) const;
  // The entry that the block is in, or was last in.
  Entry entry_of(protocol::BlockId block) const { return first_[block]; }

  // There must be that many free blocks.
  Entry allocate(int32_t blocks);
  // The entry must be held or cached. Its prospect becomes good.
  void share(Entry entry);
  void release(Entry entry);

  std::optional<Entry> find(const BlockHash& key) const;
  // The entry must be held. It replaces one with the same key, unless that is held too.
  void cache(Entry entry, const BlockHash& key, Prospect prospect);
  void uncache(Entry entry);
  Prospect prospect(Entry entry) const { return entries_[entry].prospect; }

  // A worker that dies may have written anywhere.
  void distrust_all() { ++generation_; }
  // Returns whether it was trusted already.
  bool trust(Entry entry);

 private:
  struct Record {
    int32_t size = 0;
    int32_t holders = 0;
    uint32_t trusted_in = 0;
    Prospect prospect = Prospect::kSlim;
    std::optional<BlockHash> key;
    // If it is free and cached.
    std::list<Entry>::iterator place;
    uint64_t freed_at = 0;
  };
  struct Evictable {
    std::list<Entry> entries;  // Least recently used first.
    int32_t blocks = 0;
  };

  Evictable& evictable(Prospect prospect) { return evictable_[static_cast<size_t>(prospect)]; }
  Entry next_to_evict();
  void leave_evictable(Entry entry);
  void empty(Entry entry);

  std::vector<Record> entries_;  // Only that of an entry's first block means anything.
  std::vector<protocol::BlockId> first_;
  std::vector<protocol::BlockId> next_;
  std::vector<protocol::BlockId> empty_;  // A stack, so that few pages are ever touched.
  std::array<Evictable, 2> evictable_;    // By prospect.
  std::unordered_map<BlockHash, Entry, BlockHash::Bucket> cached_;
  uint64_t releases_ = 0;
  uint32_t generation_ = 0;
};

}  // namespace relight::core
