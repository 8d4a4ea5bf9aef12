// The part of KvCache that lets a sequence's prefix hit come from the tiers below the device.

#include <algorithm>
#include <utility>

#include "front/core/cache/kv_cache.h"

namespace relight::core {

void KvCache::take_hit_from_any_tier(Sequence& sequence, PrefixIndex::Match hit) {
  std::vector<Entry> held;
  std::vector<BlockHash> missing;
  for (const BlockHash& key : keys_of_hit(sequence, hit.lines)) {
    if (const std::optional<Entry> entry = pool_.find(key)) {
      // Or making room for the missing might evict it.
      pool_.share(held.emplace_back(*entry));
    } else if (tiers_.has(key)) {
      missing.push_back(key);
    }
  }
  const int32_t lines_on_device = missing.empty() ? hit.lines : index_.lines_on_device(sequence);
  for (const Entry entry : tiers_.restore(missing)) held.push_back(entry);
  take_hit(sequence, hit);
  release(held);

  Holdings& holdings = sequence.holdings;
  holdings.restored = (hit.lines - lines_on_device) * config_.block_size;
  holdings.for_each([&](Entry entry) {
    if (tiers_.is_arriving(entry)) holdings.awaited.push_back(entry);
  });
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
  return Restoring::kDone;
}

}  // namespace relight::core
