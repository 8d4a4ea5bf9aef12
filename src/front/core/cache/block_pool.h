#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <optional>
#include <span>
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

// Which of the labels that a pool finds are of the entries to evict first.
enum class Coldest : uint8_t { kEarliest, kLatest };

// Counts who holds each entry, and finds entries by their contents. A cached entry that nobody
// holds is free, and keeps its contents until no empty block is left.
class BlockPool {
 public:
  class Watcher {
   public:
    // It is still cached, and is about to make room for another.
    virtual void on_evicting(Entry entry) = 0;
    virtual void on_emptied(Entry entry) = 0;

   protected:
    ~Watcher() = default;
  };

  explicit BlockPool(int32_t blocks = 0);

  void watch(Watcher& watcher) { watcher_ = &watcher; }

  int32_t size() const { return static_cast<int32_t>(next_.size()); }
  int32_t free_blocks() const;
  int32_t empty_blocks() const { return static_cast<int32_t>(empty_.size()); }
  uint64_t allocations() const { return allocations_; }

  int32_t holders(Entry entry) const { return entries_[entry].holders; }
  bool is_free(Entry entry) const { return holders(entry) == 0; }
  int32_t size_of(Entry entry) const { return entries_[entry].size; }
  void append_blocks(Entry entry, std::vector<protocol::BlockId>& blocks) const;
  // The entry that the block is in, or was last in.
  Entry entry_of(protocol::BlockId block) const { return first_[block]; }

  // There must be that many free blocks.
  Entry allocate(int32_t blocks);
  // Evicts that many, or all it can, even if others are empty. They are the next to be allocated.
  void evict(int32_t blocks);
  // The entry must be held or cached. Its prospect becomes good.
  void share(Entry entry);
  void release(Entry entry);

  std::optional<Entry> find(const BlockHash& key) const;
  // The entry must be held. It replaces one with the same key, unless that is held too.
  void cache(Entry entry, const BlockHash& key, Prospect prospect);
  // Caches a new entry whose contents are still on their way. It has no labels until it is filled.
  void promise(Entry entry, const BlockHash& key);
  void fill(Entry entry);
  bool is_filled(Entry entry) const { return entries_[entry].is_filled; }
  void uncache(Entry entry);
  void uncache_all();
  const std::optional<BlockHash>& key(Entry entry) const { return entries_[entry].key; }
  Prospect prospect(Entry entry) const { return entries_[entry].prospect; }
  // A cached entry becomes the most recently used.
  void touch(Entry entry);
  // The free entries that are good prospects, the least recently used first.
  const std::list<Entry>& by_age() const {
    return evictable_[static_cast<size_t>(Prospect::kGood)].entries;
  }

  // A worker that dies may have written anywhere.
  void distrust_all() { ++generation_; }
  // Returns whether it was trusted already.
  bool trust(Entry entry);
  void distrust(Entry entry) { entries_[entry].trusted_in = generation_ - 1; }

  // Labels: block_labels.cpp.

  bool has_new_labels() const { return !relabelled_.empty(); }
  // Those that have changed since they were last taken.
  void take_labels(protocol::Tier tier, std::vector<protocol::Label>& labels);
  // Its label may not have reached the workers.
  void relabel(protocol::BlockId block);
  // Fills a new pool with the entries that the labels describe whole, and that have one of `sizes`.
  void adopt(std::vector<protocol::Label> labels, std::span<const int32_t> sizes, Coldest coldest);

 private:
  static constexpr int32_t kInNoEntry = -1;

  struct Record {
    int32_t size = 0;
    int32_t holders = 0;
    uint32_t trusted_in = 0;
    Prospect prospect = Prospect::kSlim;
    std::optional<BlockHash> key;
    uint64_t stamp = 0;
    bool is_filled = true;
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
  void evict_next();
  void leave_evictable(Entry entry);
  void empty(Entry entry);
  void relabel_entry(Entry entry);
  bool adopt_entry(std::span<const protocol::Label> labels);

  std::vector<Record> entries_;  // Only that of an entry's first block means anything.
  std::vector<protocol::BlockId> first_;
  std::vector<protocol::BlockId> next_;
  std::vector<int32_t> index_;            // Of each block, in its entry.
  std::vector<protocol::BlockId> empty_;  // A stack, so that few pages are ever touched.
  std::array<Evictable, 2> evictable_;    // By prospect.
  std::unordered_map<BlockHash, Entry, BlockHash::Bucket> cached_;
  uint64_t releases_ = 0;
  uint32_t generation_ = 0;
  uint64_t allocations_ = 0;
  Watcher* watcher_ = nullptr;

  uint64_t stamps_ = 0;
  std::vector<protocol::BlockId> relabelled_;
  std::vector<bool> is_relabelled_;
};

}  // namespace relight::core
