#include "front/core/cache/block_pool.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "common/base/check.h"

namespace relight::core {

using protocol::BlockId;

BlockPool::BlockPool(int32_t blocks)
    : entries_(blocks),
      first_(blocks),
      next_(blocks),
      index_(blocks, kInNoEntry),
      empty_(blocks),
      is_relabelled_(blocks) {
  std::iota(empty_.rbegin(), empty_.rend(), 0);
}

int32_t BlockPool::free_blocks() const {
  return static_cast<int32_t>(empty_.size()) + evictable_[0].blocks + evictable_[1].blocks;
}

void BlockPool::append_blocks(Entry entry, std::vector<BlockId>& blocks) const {
  for (BlockId block = entry; block != kNoBlock; block = next_[block]) blocks.push_back(block);
}

Entry BlockPool::allocate(int32_t blocks) {
  RELIGHT_CHECK(blocks > 0 && blocks <= free_blocks());
  while (std::ssize(empty_) < blocks) evict_next();
  ++allocations_;
  const Entry entry = empty_.back();
  for (int32_t left = blocks; left > 0; --left) {
    const BlockId block = empty_.back();
    empty_.pop_back();
    first_[block] = entry;
    index_[block] = blocks - left;
    next_[block] = left > 1 ? empty_.back() : kNoBlock;
  }
  entries_[entry] = {.size = blocks, .holders = 1, .trusted_in = generation_};
  return entry;
}

void BlockPool::evict(int32_t blocks) {
  const int32_t wanted = std::min(empty_blocks() + blocks, free_blocks());
  while (empty_blocks() < wanted) evict_next();
}

void BlockPool::evict_next() {
  const Entry entry = next_to_evict();
  if (watcher_ != nullptr) watcher_->on_evicting(entry);
  uncache(entry);
}

// The least recently used, except that slim prospects never crowd out good ones: a window passes
// far more than will ever be asked for again.
Entry BlockPool::next_to_evict() {
  const Evictable& slim = evictable(Prospect::kSlim);
  const Evictable& good = evictable(Prospect::kGood);
  if (slim.blocks == 0) return good.entries.front();
  if (slim.blocks >= good.blocks) return slim.entries.front();
  return std::ranges::min(slim.entries.front(), good.entries.front(), {},
                          [&](Entry entry) { return entries_[entry].freed_at; });
}

void BlockPool::share(Entry entry) {
  if (is_free(entry)) leave_evictable(entry);
  ++entries_[entry].holders;
  entries_[entry].prospect = Prospect::kGood;
}

void BlockPool::release(Entry entry) {
  RELIGHT_CHECK(!is_free(entry));
  Record& record = entries_[entry];
  if (--record.holders > 0) return;
  if (!record.key) return empty(entry);
  Evictable& queue = evictable(record.prospect);
  record.place = queue.entries.insert(queue.entries.end(), entry);
  record.freed_at = ++releases_;
  queue.blocks += record.size;
}

std::optional<Entry> BlockPool::find(const BlockHash& key) const {
  const auto found = cached_.find(key);
  if (found == cached_.end()) return std::nullopt;
  return found->second;
}

// A prefix that was computed again for want of a snapshot must outlive its stale twin.
void BlockPool::cache(Entry entry, const BlockHash& key, Prospect prospect) {
  if (const std::optional<Entry> twin = find(key)) {
    prospect = std::max(prospect, entries_[*twin].prospect);
    if (!is_free(*twin)) {
      entries_[*twin].prospect = prospect;
      return;
    }
    uncache(*twin);
  }
  cached_.emplace(key, entry);
  entries_[entry].key = key;
  entries_[entry].prospect = prospect;
  if (is_filled(entry)) fill(entry);
}

void BlockPool::promise(Entry entry, const BlockHash& key) {
  entries_[entry].is_filled = false;
  cache(entry, key, Prospect::kGood);
}

void BlockPool::fill(Entry entry) {
  entries_[entry].is_filled = true;
  entries_[entry].stamp = ++stamps_;
  relabel_entry(entry);
}

void BlockPool::touch(Entry entry) {
  share(entry);
  release(entry);
  if (is_filled(entry)) fill(entry);
}

void BlockPool::uncache(Entry entry) {
  Record& record = entries_[entry];
  if (!record.key) return;
  cached_.erase(*record.key);
  record.key.reset();
  if (record.is_filled) relabel_entry(entry);
  if (is_free(entry)) {
    leave_evictable(entry);
    empty(entry);
  }
}

void BlockPool::uncache_all() {
  for (Entry entry = 0; entry < size(); ++entry) uncache(entry);
}

bool BlockPool::trust(Entry entry) {
  return std::exchange(entries_[entry].trusted_in, generation_) == generation_;
}

void BlockPool::leave_evictable(Entry entry) {
  const Record& record = entries_[entry];
  Evictable& queue = evictable(record.prospect);
  queue.entries.erase(record.place);
  queue.blocks -= record.size;
}

// In such a way that the next entry of its size gets the same blocks in the same order.
void BlockPool::empty(Entry entry) {
  if (watcher_ != nullptr) watcher_->on_emptied(entry);
  for (BlockId block = entry; block != kNoBlock; block = next_[block]) index_[block] = kInNoEntry;
  append_blocks(entry, empty_);
  std::reverse(empty_.end() - size_of(entry), empty_.end());
}

}  // namespace relight::core
