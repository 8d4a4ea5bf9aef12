// The part of KvCache that lets what a sequence starts with come from the tiers below the device.

#include <algorithm>
#include <utility>

#include "front/core/cache/kv_cache.h"

namespace relight::core {

KvCache::Start KvCache::start_of(Sequence& sequence, bool reuse) const {
  Start start;
  if (reuse) start.swapped = keys_to_swap_in(sequence);
  if (start.swapped.empty()) {
    start.hit = match(sequence, reuse);
    start.on_device = entries_of_hit(sequence, start.hit.lines);
    return start;
  }
  start.hit.lines = sequence.swapped->computed / config_.block_size;
  for (const BlockHash& key : start.swapped) {
    if (const std::optional<Entry> entry = pool_.find(key)) start.on_device.push_back(*entry);
  }
  return start;
}

void KvCache::take_start(Sequence& sequence, const Start& start) {
  const bool swaps_in = !start.swapped.empty();
  if (!swaps_in) forget_swap(sequence);
  const std::vector<BlockHash> keys =
      swaps_in ? start.swapped : keys_of_hit(sequence, start.hit.lines);
  std::vector<BlockHash> missing;
  for (const BlockHash& key : keys) {
    if (const std::optional<Entry> entry = pool_.find(key)) {
      pool_.share(*entry);  // Or making room for the missing might evict it.
    } else {
      missing.push_back(key);
    }
  }
  const int32_t lines_on_device =
      missing.empty() || !caches() ? 0 : index_.lines_on_device(sequence);
  tiers_.restore(missing);
  std::vector<Entry> held(keys.size());
  std::ranges::transform(keys, held.begin(),
                         [&](const BlockHash& key) { return *pool_.find(key); });
  if (swaps_in) {
    swap_in(sequence, held);
  } else {
    take_hit(sequence, start.hit);
    release(held);
  }

  Holdings& holdings = sequence.holdings;
  holdings.restored =
      missing.empty() ? 0 : std::max(sequence.computed - lines_on_device * config_.block_size, 0);
  holdings.for_each([&](Entry entry) {
    if (tiers_.is_arriving(entry)) holdings.awaited.push_back(entry);
  });
  if (!sequence.is_restoring()) forget_swap(sequence);
}

std::vector<BlockHash> KvCache::keys_of_hit(Sequence& sequence, int32_t lines) const {
  std::vector<BlockHash> keys;
  bool draft_has_gap = false;
  for (int32_t line = 0; line < lines; ++line) {
    for (int32_t part = 0; part < index_.snapshot_part(); ++part) {
      const CacheGroup& group = shape_.groups[part];
      if (line < group.first_line(lines * config_.block_size, config_.block_size)) continue;
      const BlockHash key = index_.key(sequence, line, part);
      if (!index_.needs(group)) {
        draft_has_gap |= !pool_.find(key) && !tiers_.has(key);
        if (draft_has_gap) continue;
      }
      keys.push_back(key);
    }
  }
  if (has_state() && lines > 0) {
    keys.push_back(index_.key(sequence, lines - 1, index_.snapshot_part()));
  }
  return keys;
}

KvCache::Restoring KvCache::follow_restore(Sequence& sequence, std::span<const Entry> lost) {
  Holdings& holdings = sequence.holdings;
  const auto is_lost = [&](Entry entry) { return std::ranges::binary_search(lost, entry); };
  if (std::ranges::any_of(holdings.awaited, is_lost)) return Restoring::kFailed;
  std::erase_if(holdings.awaited, [&](Entry entry) { return !tiers_.is_arriving(entry); });
  if (!holdings.awaited.empty()) return Restoring::kUnderWay;
  tiers_.totals().restored_tokens += holdings.restored;
  forget_swap(sequence);
  return Restoring::kDone;
}

}  // namespace relight::core
