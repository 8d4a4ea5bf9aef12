// The part of KvCache that lets a preempted sequence go on from the very position where it stopped.
//
// A prefix hit would not do: memory runs out only once the last snapshots have been evicted. So all
// that it holds and has not published is cached under keys that nobody else can ask for.

#include <algorithm>
#include <utility>

#include "common/base/numeric.h"
#include "front/core/cache/kv_cache.h"

namespace relight::core {

// Calls visit(line, part) for all that it needs. The state counts as a part of line 0.
void KvCache::for_each_swapped(const Sequence& sequence,
                               FunctionRef<void(int32_t, int32_t)> visit) const {
  const Swapped& swapped = *sequence.swapped;
  for (int32_t line = 0; line < lines_for(swapped.computed); ++line) {
    for (int32_t part = 0; part < index_.snapshot_part(); ++part) {
      if (line >= swapped.holdings.groups[part].passed) visit(line, part);
    }
  }
  if (has_state()) visit(0, index_.snapshot_part());
}

BlockHash KvCache::private_key_of(const Sequence& sequence, int32_t line, int32_t part) const {
  const uint64_t place = uint64_t{1} * line * (index_.snapshot_part() + 1) + part;
  return private_key(mix_bits(sequence.swapped->ticket << 32 | place));
}

std::optional<BlockHash> KvCache::find_swapped(Sequence& sequence, int32_t line,
                                               int32_t part) const {
  const auto is_kept = [&](const BlockHash& key) { return pool_.find(key) || tiers_.has(key); };
  if (const BlockHash key = private_key_of(sequence, line, part); is_kept(key)) return key;
  const Swapped& swapped = *sequence.swapped;
  int32_t published = swapped.holdings.published;
  if (part == index_.snapshot_part()) {
    if (swapped.computed % config_.block_size != 0) return std::nullopt;
    line = swapped.computed / config_.block_size - 1;
  } else if (!index_.needs(shape_.groups[part])) {
    published = swapped.holdings.draft.published;
  }
  if (line >= published) return std::nullopt;
  const BlockHash key = index_.key(sequence, line, part);
  return is_kept(key) ? std::optional(key) : std::nullopt;
}

std::vector<BlockHash> KvCache::keys_to_swap_in(Sequence& sequence) const {
  std::vector<BlockHash> keys;
  if (!sequence.swapped) return keys;
  bool is_whole = true;
  for_each_swapped(sequence, [&](int32_t line, int32_t part) {
    const std::optional<BlockHash> key =
        is_whole ? find_swapped(sequence, line, part) : std::nullopt;
    is_whole = key.has_value();
    if (key) keys.push_back(*key);
  });
  return is_whole ? keys : std::vector<BlockHash>();
}

void KvCache::swap_out(Sequence& sequence) {
  const Holdings& holdings = sequence.holdings;
  if (!config_.tiers.swaps || sequence.swapped || sequence.is_restoring() ||
      sequence.rows_in_flight > 0 || sequence.computed == 0 ||
      sequence.computed > sequence.reusable()) {
    return;
  }
  Swapped swapped{.ticket = ++swaps_, .computed = sequence.computed, .holdings = holdings};
  for (Holdings::Lines& lines : swapped.holdings.groups) lines.entries = std::vector<Entry>();
  swapped.holdings.state = kNoEntry;
  swapped.holdings.spares.clear();
  sequence.swapped = std::move(swapped);
  ++swapped_sequences_;

  for_each_swapped(sequence, [&](int32_t line, int32_t part) {
    const Entry entry =
        part == index_.snapshot_part() ? holdings.state : holdings.groups[part].entries[line];
    if (!pool_.key(entry))
      pool_.cache(entry, private_key_of(sequence, line, part), Prospect::kGood);
    tiers_.mark_swapped(entry);
  });
}

// `entries` are held for it, and are in the order of its keys.
void KvCache::swap_in(Sequence& sequence, std::span<const Entry> entries) {
  Holdings& holdings = sequence.holdings = sequence.swapped->holdings;
  sequence.planned = sequence.computed = sequence.swapped->computed;
  holdings.blocks = 0;
  holdings.draft.hoped = holdings.draft.stored;
  for (Holdings::Lines& lines : holdings.groups) lines.entries.assign(lines.passed, kNoEntry);
  auto entry = entries.begin();
  for_each_swapped(sequence, [&](int32_t /*line*/, int32_t part) {
    holdings.blocks += pool_.size_of(*entry);
    tiers_.mark_swapped(*entry);  // In case the rest does not arrive.
    if (part == index_.snapshot_part()) {
      holdings.state = *entry++;
    } else {
      holdings.groups[part].entries.push_back(*entry++);
    }
  });
}

void KvCache::forget_swap(Sequence& sequence) {
  if (!sequence.swapped) return;
  for_each_swapped(sequence, [&](int32_t line, int32_t part) {
    tiers_.forget_private(private_key_of(sequence, line, part));
  });
  sequence.swapped.reset();
  --swapped_sequences_;
}

}  // namespace relight::core
