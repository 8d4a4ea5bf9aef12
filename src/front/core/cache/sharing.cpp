// The half of KvCache that offers what has committed to other sequences, and takes it back when it
// cannot be trusted.

#include <algorithm>
#include <utility>

#include "front/core/cache/kv_cache.h"

namespace relight::core {

int32_t KvCache::seen_prefix(const SequenceSpec& spec) const {
  return caches() && blocks() > 0 ? index_.match(spec).seen * config_.block_size : 0;
}

int32_t KvCache::usable_prefix(Sequence& sequence) const {
  return match(sequence, /*reuse=*/true).lines * config_.block_size;
}

PrefixIndex::Match KvCache::match(Sequence& sequence, bool reuse) const {
  return reuse && caches() ? index_.match(sequence) : PrefixIndex::Match();
}

std::vector<Entry> KvCache::entries_of_hit(Sequence& sequence, int32_t lines) const {
  std::vector<Entry> entries;
  for (int32_t part = 0; part < index_.snapshot_part(); ++part) {
    const int32_t first =
        shape_.groups[part].first_line(lines * config_.block_size, config_.block_size);
    for (int32_t line = first, end = lines_of_hit(sequence, lines, part); line < end; ++line) {
      if (const std::optional<Entry> entry = index_.find(sequence, line, part))
        entries.push_back(*entry);
    }
  }
  return entries;
}

int32_t KvCache::lines_of_hit(Sequence& sequence, int32_t lines, int32_t part) const {
  if (index_.needs(shape_.groups[part])) return lines;
  int32_t found = 0;
  while (found < lines && index_.find(sequence, found, part)) ++found;
  return found;
}

void KvCache::take_hit(Sequence& sequence, PrefixIndex::Match hit) {
  Holdings& holdings = sequence.holdings = {.published = hit.lines};
  sequence.planned = sequence.computed = hit.lines * config_.block_size;
  sequence.missed = (hit.seen - hit.lines) * config_.block_size;
  const auto share = [&](int32_t line, int32_t part) {
    const Entry entry = *index_.find(sequence, line, part);
    pool_.share(entry);
    holdings.blocks += pool_.size_of(entry);
    return entry;
  };
  for (int32_t part = 0; part < index_.snapshot_part(); ++part) {
    Holdings::Lines& lines = holdings.groups.emplace_back();
    lines.passed = shape_.groups[part].first_line(sequence.computed, config_.block_size);
    lines.entries.assign(lines.passed, kNoEntry);
    const int32_t end = lines_of_hit(sequence, hit.lines, part);
    while (lines.size() < end) lines.entries.push_back(share(lines.size(), part));
    if (index_.needs(shape_.groups[part])) continue;
    holdings.draft = {end * config_.block_size, end * config_.block_size, end};
  }
  if (has_state() && hit.lines > 0) holdings.state = share(hit.lines - 1, index_.snapshot_part());

  // The same prompt again would have to run its last token, for an output.
  holdings.landmarks.mark_around((sequence.spec.prompt_length - 1) / config_.block_size);
  holdings.landmarks.mark(hit.lines);
  if (hit.seen > hit.lines) holdings.landmarks.mark_around(hit.seen);
}

void KvCache::publish_lines(Sequence& sequence) {
  if (!caches()) return;
  Holdings& holdings = sequence.holdings;
  const int32_t end =
      std::min(sequence.computed / config_.block_size, index_.keyed_lines(sequence.length()));
  for (; holdings.published < end; ++holdings.published) {
    const int32_t line = holdings.published;
    for (int32_t part = 0; part < index_.snapshot_part(); ++part) {
      if (!index_.needs(shape_.groups[part])) continue;
      const bool is_needed = holdings.landmarks.need(shape_.groups[part], line, config_.block_size);
      pool_.cache(holdings.groups[part].entries[line], index_.key(sequence, line, part),
                  is_needed ? Prospect::kGood : Prospect::kSlim);
    }
  }
  for (int32_t part = 0; part < index_.snapshot_part(); ++part) {
    if (!index_.needs(shape_.groups[part])) publish_draft_lines(sequence, part);
  }
}

void KvCache::publish_draft_lines(Sequence& sequence, int32_t part) {
  Holdings& holdings = sequence.holdings;
  for (int32_t& line = holdings.draft.published; line < holdings.draft.stored / config_.block_size;
       ++line) {
    pool_.cache(holdings.groups[part].entries[line], index_.key(sequence, line, part),
                Prospect::kGood);
  }
}

// No state is ever written twice, so it becomes a snapshot without a copy.
void KvCache::publish_snapshot(Sequence& sequence, Holdings::Save save) {
  if (!caches() || save.position % config_.block_size != 0) return;
  Holdings& holdings = sequence.holdings;
  const int32_t lines = save.position / config_.block_size;
  if (lines > index_.keyed_lines(sequence.length())) return;
  const int32_t part = index_.snapshot_part();
  const bool lasts = holdings.landmarks.contains(lines);
  pool_.cache(save.entry, index_.key(sequence, lines - 1, part),
              lasts ? Prospect::kGood : Prospect::kSlim);

  const int32_t oldest = std::exchange(holdings.trail[0], std::exchange(holdings.trail[1], lines));
  const std::optional<Entry> left =
      oldest > 0 ? index_.find(sequence, oldest - 1, part) : std::nullopt;
  if (left && pool_.prospect(*left) == Prospect::kSlim) pool_.uncache(*left);
}

// A hit at a landmark needs what the sequence let go of long ago as well as what it lets go of now,
// so the two should be evicted together. Takes hold of the former again, for one line.
void KvCache::refresh_landmarks(Sequence& sequence, int32_t line, std::vector<Entry>& taken) {
  const Holdings& holdings = sequence.holdings;
  const auto refresh = [&](int32_t part) {
    if (const std::optional<Entry> entry = index_.find(sequence, line, part)) {
      pool_.share(*entry);
      taken.push_back(*entry);
    }
  };
  if (has_state() && holdings.landmarks.contains(line + 1)) refresh(index_.snapshot_part());
  for (int32_t part = 0; part < index_.snapshot_part(); ++part) {
    const CacheGroup& group = shape_.groups[part];
    if (group.window > 0 && holdings.landmarks.need(group, line, config_.block_size)) refresh(part);
  }
}

bool KvCache::is_computing_for(Sequence& running, Sequence& waiting) const {
  const int32_t line = running.holdings.published;
  const int32_t most = std::min(std::min(running.reach(), waiting.reusable()) / config_.block_size,
                                index_.keyed_lines(running.length()));
  if (!caches() || line >= most || !index_.share_line(running, waiting, line)) return false;
  if (has_state()) return will_save_for(running, waiting, most);
  for (int32_t part = 0; part < index_.snapshot_part(); ++part) {
    if (index_.needs(shape_.groups[part]) && !index_.find(running, line, part)) return true;
  }
  return false;
}

bool KvCache::will_save_for(Sequence& running, Sequence& waiting, int32_t most_lines) const {
  const int32_t common = index_.common_lines(running, waiting, most_lines);
  if (index_.find(running, common - 1, index_.snapshot_part())) return false;
  Holdings& holdings = running.holdings;
  const int32_t branch = common * config_.block_size;
  if (branch > running.planned) {
    if (holdings.landmarks.has_room()) holdings.landmarks.mark_around(common);
    return holdings.landmarks.after(running.planned / config_.block_size) <= common;
  }
  return std::ranges::any_of(holdings.saves, [&](const Holdings::Save& save) {
    return save.position <= branch && save.position % config_.block_size == 0;
  });
}

void KvCache::unpublish(Sequence& sequence) {
  for (int32_t line = 0; line < sequence.holdings.published; ++line) {
    for (int32_t part = 0; part <= index_.snapshot_part(); ++part) {
      if (const std::optional<Entry> entry = index_.find(sequence, line, part))
        pool_.uncache(*entry);
      tiers_.withdraw(index_.key(sequence, line, part));
    }
  }
}

void KvCache::unpublish_all() {
  pool_.uncache_all();
  tiers_.withdraw_from_host();
}

void KvCache::add_checks(const Sequence& sequence, std::vector<BlockCheck>& checks) {
  std::vector<protocol::BlockId> blocks;
  const auto check = [&](Entry entry, int32_t slots, int32_t part) {
    if (entry == kNoEntry || pool_.trust(entry) || slots <= 0) return;
    blocks.clear();
    pool_.append_blocks(entry, blocks);
    for (const protocol::BlockId block : blocks) checks.push_back({block, slots, part++});
  };

  const Holdings& holdings = sequence.holdings;
  int32_t column = 0;
  for (size_t i = 0; i < shape_.groups.size(); ++i) {
    const Holdings::Lines& lines = holdings.groups[i];
    for (int32_t line = lines.passed; line < lines.size(); ++line) {
      const int32_t stored = stored_in(sequence, shape_.groups[i]) - line * config_.block_size;
      check(lines.entries[line], std::min(stored, config_.block_size), column);
    }
    column += shape_.groups[i].columns;
  }
  check(holdings.state, 1, column);
  for (const Entry spare : holdings.spares) pool_.trust(spare);
}

std::unordered_set<Entry> KvCache::condemn(std::span<const protocol::BlockId> damaged) {
  std::unordered_set<Entry> condemned;
  for (const protocol::BlockId block : damaged) condemned.insert(pool_.entry_of(block));
  for (const Entry entry : condemned) {
    if (pool_.key(entry)) tiers_.withdraw(*pool_.key(entry));
  }
  for (const protocol::BlockId block : damaged) pool_.uncache(pool_.entry_of(block));
  return condemned;
}

std::optional<int32_t> KvCache::lines_unharmed(const Sequence& sequence,
                                               const std::unordered_set<Entry>& condemned) const {
  std::optional<int32_t> unharmed;
  if (condemned.contains(sequence.holdings.state)) unharmed = 0;
  for (const Holdings::Lines& lines : sequence.holdings.groups) {
    const auto first =
        std::ranges::find_if(lines.entries, [&](Entry entry) { return condemned.contains(entry); });
    if (first == lines.entries.end()) continue;
    const auto line = static_cast<int32_t>(shape_.only_grows() ? first - lines.entries.begin() : 0);
    unharmed = std::min(unharmed.value_or(line), line);
  }
  return unharmed;
}

}  // namespace relight::core
