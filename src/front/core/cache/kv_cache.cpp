#include "front/core/cache/kv_cache.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "common/base/check.h"
#include "common/base/numeric.h"

namespace relight::core {
namespace {

// A sequence reads one state while it writes the next.
constexpr int32_t kStatesToRun = 2;
// A row's windows take at most one block in this many, so that a long prompt leaves room for
// others.
constexpr int32_t kBlocksPerRow = 4;

}  // namespace

void KvCache::open(const WorkersReady& workers) {
  pool_ = BlockPool(workers.blocks);
  tiers_.open(workers);
  shape_ = config_.uses_kv ? workers.cache : CacheShape();
  window_columns_ = 0;
  for (const CacheGroup& group : shape_.groups) {
    if (group.window > 0) window_columns_ += group.columns;
  }
}

bool KvCache::can_hold(const Sequence& sequence, int32_t positions) const {
  const int32_t stride =
      sequence.spec.indivisible ? positions : longest_unbroken(config_.tower, sequence.spec.views);
  return shape_.blocks_needed(positions, stride, config_.block_size) <= blocks();
}

// The longest row that its windows are given blocks for.
int32_t KvCache::stride_of(const Sequence& sequence) const {
  if (sequence.spec.indivisible || window_columns_ == 0) return config_.max_num_batched_tokens;
  const int64_t lines = std::max(blocks() / kBlocksPerRow / window_columns_, 1);
  // A sequence that is swapped in may stand at a view anywhere in the line after its hit.
  const int32_t unbroken = longest_unbroken(config_.tower, sequence.spec.views);
  return std::max<int64_t>(
      std::min<int64_t>(lines * config_.block_size, config_.max_num_batched_tokens),
      unbroken > 1 ? unbroken + config_.block_size - 1 : 1);
}

// How many lines its windows should reach. They take from the start what they will need once they
// are full, or a prompt would be admitted only to preempt somebody.
int32_t KvCache::horizon_of(const Sequence& sequence, int32_t computed) const {
  for (const CacheGroup& group : shape_.groups) computed = std::max(computed, group.window - 1);
  return lines_for(std::min<int64_t>(int64_t{computed} + stride_of(sequence), sequence.length()));
}

int32_t KvCache::blocks_for(const Sequence& sequence, int32_t hit_lines) const {
  const int32_t computed = hit_lines * config_.block_size;
  int64_t count = int64_t{kStatesToRun} * shape_.state_blocks;
  for (const CacheGroup& group : shape_.groups) {
    const int32_t end =
        group.window == 0 ? lines_for(sequence.length()) : horizon_of(sequence, computed);
    count += int64_t{group.columns} * (end - group.first_line(computed, config_.block_size));
  }
  // What can be held at all can run, if in shorter rows.
  return static_cast<int32_t>(std::min<int64_t>(count, blocks()));
}

bool KvCache::place(Sequence& sequence, bool reuse, int32_t spare) {
  const Start start = start_of(sequence, reuse);
  int32_t available = free_blocks();
  for (const Entry entry : start.on_device) {
    if (!pool_.is_free(entry)) available += pool_.size_of(entry);
  }
  if (blocks_for(sequence, start.hit.lines) + spare > available) return false;

  take_start(sequence, start);
  const bool has_room = keep_up(sequence);
  RELIGHT_CHECK(has_room);
  look_ahead(sequence);
  // A snapshot is others' too, so giving it up may free nothing.
  extend(sequence.holdings, {.spares = kStatesToRun});
  return true;
}

bool KvCache::would_place(Sequence& sequence, bool reuse, int32_t spare,
                          std::span<Sequence* const> without) const {
  std::unordered_map<Entry, int32_t> released;
  int32_t available = free_blocks();
  for (const Sequence* other : without) {
    other->holdings.for_each([&](Entry entry) {
      if (++released[entry] == pool_.holders(entry)) available += pool_.size_of(entry);
    });
  }
  const Start start = start_of(sequence, reuse);
  for (const Entry entry : start.on_device) {
    if (released[entry] < pool_.holders(entry)) available += pool_.size_of(entry);
  }
  return blocks_for(sequence, start.hit.lines) + spare <= available;
}

bool KvCache::keep_up(Sequence& sequence) {
  Holdings& holdings = sequence.holdings;
  const int32_t length = sequence.length();
  const int32_t next = sequence.spec.indivisible
                           ? length
                           : unbroken_end(config_.tower, sequence.spec.views,
                                          std::min(sequence.computed + 1, length));
  const auto spares = static_cast<int32_t>(holdings.spares.size());
  return extend(holdings, {.full_lines = lines_for(length),
                           .window_lines = lines_for(next),
                           .spares = spares + kStatesToRun - holdings.states()});
}

void KvCache::look_ahead(Sequence& sequence) {
  if (window_columns_ > 0)
    extend_windows(sequence.holdings, horizon_of(sequence, sequence.computed));
}

int32_t KvCache::provide(Sequence& sequence, int32_t count) {
  if (!grow(sequence, sequence.planned + 1)) return 0;
  if (window_columns_ == 0) return count;
  const int32_t end = sequence.planned + std::min(count, stride_of(sequence));
  const int32_t lines = extend_windows(sequence.holdings, lines_for(end));
  return std::min(lines * config_.block_size - sequence.planned, count);
}

bool KvCache::grow(Sequence& sequence, int32_t end, int32_t guesses) {
  sequence.holdings.groups.resize(shape_.groups.size());  // A probe is never placed.
  const int32_t lines = lines_for(end);
  return extend(sequence.holdings,
                {.full_lines = lines, .window_lines = lines, .spares = guesses + 1});
}

bool KvCache::extend(Holdings& holdings, Extent extent) {
  const auto lines_of = [&](const CacheGroup& group) {
    return group.window == 0 ? extent.full_lines : extent.window_lines;
  };
  const int64_t states =
      has_state() ? std::max<int64_t>(extent.spares - std::ssize(holdings.spares), 0) : 0;
  int64_t missing = states * shape_.state_blocks;
  for (size_t i = 0; i < shape_.groups.size(); ++i) {
    const CacheGroup& group = shape_.groups[i];
    missing += int64_t{group.columns} * std::max(lines_of(group) - holdings.groups[i].size(), 0);
  }
  if (missing > free_blocks()) return false;

  for (size_t i = 0; i < shape_.groups.size(); ++i) {
    const CacheGroup& group = shape_.groups[i];
    while (holdings.groups[i].size() < lines_of(group)) {
      holdings.groups[i].entries.push_back(allocate(holdings, group.columns));
    }
  }
  for (int64_t i = 0; i < states; ++i) {
    holdings.spares.push_back(allocate(holdings, shape_.state_blocks));
  }
  return true;
}

// Returns how many lines they then have. Groups with windows come last, and are all as long.
int32_t KvCache::extend_windows(Holdings& holdings, int32_t lines) {
  const int32_t held = holdings.groups.back().size();
  extend(holdings, {.window_lines = std::min(lines, held + free_blocks() / window_columns_)});
  return holdings.groups.back().size();
}

Entry KvCache::allocate(Holdings& holdings, int32_t blocks) {
  holdings.blocks += blocks;
  return pool_.allocate(blocks);
}

void KvCache::release(Holdings& holdings, Entry entry) {
  holdings.blocks -= pool_.size_of(entry);
  pool_.release(entry);
}

void KvCache::append_lines(const Sequence& sequence, int32_t first, int32_t end,
                           std::vector<protocol::BlockId>& blocks) const {
  for (int32_t line = first; line < end; ++line) {
    for (size_t i = 0; i < shape_.groups.size(); ++i) {
      const Entry entry = sequence.holdings.groups[i].entries[line];
      if (entry == kNoEntry) blocks.insert(blocks.end(), shape_.groups[i].columns, kNoBlock);
      pool_.append_blocks(entry, blocks);
    }
  }
}

void KvCache::add_states(Sequence& sequence, protocol::Row& row) {
  if (!has_state()) return;
  Holdings& holdings = sequence.holdings;
  pool_.append_blocks(holdings.saves.empty() ? holdings.state : holdings.saves.back().entry,
                      row.state);

  // Nobody knows yet how many of the guesses will stand.
  const size_t earlier = holdings.saves.size();
  const int32_t end = row.first + row.count;
  const int32_t sure = end - static_cast<int32_t>(row.draft.size());
  for (int32_t position = sure; position <= end; ++position) add_save(holdings, position);

  // Snapshots, if there is room: at landmarks, and at the last line that the row completes.
  const int32_t last_line = (sure - 1) / config_.block_size;
  const bool ends_a_line = sure % config_.block_size == 0;
  for (int32_t lines = row.first / config_.block_size; caches() && lines < last_line;) {
    lines = std::min(holdings.landmarks.after(lines), last_line);
    if (ends_a_line && !holdings.landmarks.contains(lines)) break;
    if (holdings.saves.size() - earlier == kMaxStateSaves || !extend(holdings, {.spares = 1}))
      break;
    add_save(holdings, lines * config_.block_size);
  }

  const std::span added = std::span(holdings.saves).subspan(earlier);
  std::ranges::sort(added, {}, &Holdings::Save::position);
  for (const Holdings::Save& save : added) {
    pool_.append_blocks(save.entry, row.saves.emplace_back(StateSave{save.position}).blocks);
  }
}

void KvCache::add_save(Holdings& holdings, int32_t position) {
  holdings.saves.push_back({.position = position, .entry = holdings.spares.back()});
  holdings.spares.pop_back();
}

void KvCache::on_commit(Sequence& sequence, int32_t row_end) {
  publish_lines(sequence);
  commit_states(sequence, row_end);
  pass_windows(sequence);
}

void KvCache::commit_states(Sequence& sequence, int32_t row_end) {
  Holdings& holdings = sequence.holdings;
  while (!holdings.saves.empty() && holdings.saves.front().position <= row_end) {
    Holdings::Save save = holdings.saves.front();
    holdings.saves.erase(holdings.saves.begin());
    if (save.position <= sequence.computed) publish_snapshot(sequence, save);
    if (save.position == sequence.computed) std::swap(holdings.state, save.entry);
    if (save.entry != kNoEntry) release(holdings, save.entry);
  }
  while (holdings.states() > kStatesToRun && !holdings.spares.empty()) {
    release(holdings, holdings.spares.back());
    holdings.spares.pop_back();
  }
}

// By what has committed, since a row in flight may have to run again.
void KvCache::pass_windows(Sequence& sequence) {
  Holdings& holdings = sequence.holdings;
  for (size_t i = 0; i < shape_.groups.size(); ++i) {
    Holdings::Lines& lines = holdings.groups[i];
    const int32_t first = shape_.groups[i].first_line(sequence.computed, config_.block_size);
    for (; lines.passed < first; ++lines.passed) {
      release(holdings, std::exchange(lines.entries[lines.passed], kNoEntry));
    }
  }
}

void KvCache::on_abandon(Sequence& sequence) {
  Holdings& holdings = sequence.holdings;
  for (const Holdings::Save& save : std::exchange(holdings.saves, {}))
    release(holdings, save.entry);
}

// The end of a prefix is of no use without its start, so it is the first to be evicted.
std::vector<Entry> KvCache::take_back(Sequence& sequence, int32_t line) {
  Holdings& holdings = sequence.holdings;
  std::vector<Entry> taken = std::exchange(holdings.spares, {});
  for (const Holdings::Save& save : std::exchange(holdings.saves, {})) taken.push_back(save.entry);
  if (holdings.state != kNoEntry) taken.push_back(std::exchange(holdings.state, kNoEntry));

  holdings.landmarks.mark_around(holdings.published);
  for (const int32_t lines : holdings.trail) holdings.landmarks.mark(lines);
  int32_t end = holdings.published;
  for (const Holdings::Lines& lines : holdings.groups) end = std::max(end, lines.size());
  for (; end > line; --end) {
    if (end <= holdings.published && !shape_.only_grows())
      refresh_landmarks(sequence, end - 1, taken);
    for (Holdings::Lines& lines : holdings.groups) {
      if (lines.size() < end) continue;
      if (lines.passed < end) taken.push_back(lines.entries.back());
      lines.entries.pop_back();
    }
  }

  holdings.published = std::min(holdings.published, line);
  holdings.draft.published = std::min(holdings.draft.published, line);
  holdings.draft.hoped = holdings.draft.stored =
      std::min(holdings.draft.stored, line * config_.block_size);
  holdings.blocks = line * shape_.columns();
  if (line == 0) holdings = {.groups = std::vector<Holdings::Lines>(shape_.groups.size())};
  return taken;
}

void KvCache::release(std::span<const Entry> entries) {
  for (const Entry entry : entries) pool_.release(entry);
}

}  // namespace relight::core
