// The half of BlockPool that keeps the labels beside its blocks true, and believes those that an
// earlier front left.

#include <algorithm>
#include <tuple>
#include <utility>

#include "front/core/cache/block_pool.h"

namespace relight::core {

using protocol::BlockId;
using protocol::Label;

void BlockPool::relabel(BlockId block) {
  if (!is_relabelled_[block]) relabelled_.push_back(block);
  is_relabelled_[block] = true;
}

void BlockPool::relabel_entry(Entry entry) {
  for (BlockId block = entry; block != kNoBlock; block = next_[block]) relabel(block);
}

void BlockPool::take_labels(protocol::Tier tier, std::vector<Label>& labels) {
  for (const BlockId block : relabelled_) {
    is_relabelled_[block] = false;
    Label& label = labels.emplace_back(Label{.tier = tier, .block = block});
    const Record& record = entries_[first_[block]];
    if (index_[block] == kInNoEntry || !record.key || !record.is_filled || is_private(*record.key))
      continue;
    label.size = record.size;
    label.index = index_[block];
    label.key = *record.key;
    label.stamp = record.stamp;
  }
  relabelled_.clear();
}

void BlockPool::adopt(std::vector<Label> labels, std::span<const int32_t> sizes, Coldest coldest) {
  std::erase_if(labels, [&](const Label& it) { return it.block < 0 || it.block >= size(); });
  std::ranges::sort(labels, {}, [](const Label& it) {
    return std::tuple(~it.stamp, it.key, it.index);  // The latest first, so that it beats a twin.
  });
  std::vector<Entry> adopted;
  for (std::span<const Label> rest = labels; !rest.empty();) {
    const auto end = std::ranges::find_if(rest, [&](const Label& it) {
      return it.stamp != rest.front().stamp || it.key != rest.front().key;
    });
    const std::span<const Label> group(rest.begin(), end);
    rest = {end, rest.end()};
    if (std::ranges::count(sizes, std::ssize(group)) > 0 && adopt_entry(group)) {
      adopted.push_back(group.front().block);
    } else {
      for (const Label& label : group) relabel(label.block);
    }
  }
  std::erase_if(empty_, [&](BlockId block) { return index_[block] != kInNoEntry; });
  if (coldest == Coldest::kEarliest) std::ranges::reverse(adopted);
  for (const Entry entry : adopted) release(entry);
  distrust_all();
}

// A worker may have died with only some of an entry's labels written.
bool BlockPool::adopt_entry(std::span<const Label> labels) {
  const Label& head = labels.front();
  const auto count = static_cast<int32_t>(labels.size());
  if (find(head.key)) return false;
  int32_t taken = 0;
  for (const Label& label : labels) {
    if (label.size != count || label.index != taken || index_[label.block] != kInNoEntry) break;
    index_[label.block] = taken++;
    first_[label.block] = head.block;
    next_[label.block] = taken < count ? labels[taken].block : kNoBlock;
  }
  if (taken < count) {
    for (const Label& label : labels.first(taken)) index_[label.block] = kInNoEntry;
    return false;
  }
  entries_[head.block] = {.size = count,
                          .holders = 1,
                          .trusted_in = generation_,
                          .prospect = Prospect::kGood,
                          .key = head.key,
                          .stamp = head.stamp};
  cached_.emplace(head.key, head.block);
  stamps_ = std::max(stamps_, head.stamp);
  return true;
}

}  // namespace relight::core
