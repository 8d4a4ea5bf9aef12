#include "worker/backend/cpu/operations/attention/attention_plan.h"

#include <algorithm>

#include "common/base/numeric.h"

namespace relight::backend::cpu {
namespace {

// Compares sequences by the blocks that hold the whole tiles before their rows.
class PastTiles {
 public:
  PastTiles(const CacheShape& shape, int32_t block_size, bool is_draft)
      : columns_(shape.columns()), block_size_(block_size) {
    for (int32_t column = 0; const CacheGroup& group : shape.groups) {
      if (group.window == 0 && group.is_draft == is_draft) {
        first_column_ = column;
        full_columns_ = group.columns;
      }
      column += group.columns;
    }
  }

  bool precedes(const SequenceSpan& a, const SequenceSpan& b) const {
    const int64_t entry = first_difference(a, b);
    return entry < std::min(entries(a), entries(b)) ? a.blocks[entry] < b.blocks[entry]
                                                    : entries(a) < entries(b);
  }

  int32_t shared(const SequenceSpan& a, const SequenceSpan& b) const {
    if (full_columns_ == 0) return 0;
    const auto alike = static_cast<int32_t>(first_difference(a, b) / columns_ * block_size_);
    return std::min({alike, a.first_position, b.first_position}) / kKeyTile;
  }

 private:
  int64_t entries(const SequenceSpan& span) const {
    return int64_t{columns_} * ceil_div(span.first_position / kKeyTile * kKeyTile, block_size_);
  }

  // Windows' columns are each sequence's own, and so may the other network's be.
  int64_t first_difference(const SequenceSpan& a, const SequenceSpan& b) const {
    const int64_t end = std::min(entries(a), entries(b));
    for (int64_t line = first_column_; line < end; line += columns_) {
      for (int64_t entry = line; entry < line + full_columns_; ++entry) {
        if (a.blocks[entry] != b.blocks[entry]) return entry;
      }
    }
    return end;
  }

  int32_t columns_;
  int32_t first_column_ = 0;
  int32_t full_columns_ = 0;
  int32_t block_size_;
};

}  // namespace

void AttentionPlan::find_shared_tiles(std::span<const SequenceSpan> sequences,
                                      const CacheShape& shape, int32_t block_size, bool is_draft) {
  sequences_ = sequences;
  order_.clear();
  for (int32_t i = 0; i < std::ssize(sequences); ++i) order_.push_back({i, 0});
  const PastTiles past(shape, block_size, is_draft);
  std::ranges::sort(order_, [&](Neighbour a, Neighbour b) {
    return past.precedes(sequences[a.sequence], sequences[b.sequence]);
  });
  for (size_t i = 1; i < order_.size(); ++i) {
    order_[i].shared_tiles =
        past.shared(sequences[order_[i - 1].sequence], sequences[order_[i].sequence]);
  }
}

void AttentionPlan::make(const Attention& attention, bool shares_tiles) {
  queries_.clear();
  bundles_.clear();
  visits_.clear();
  partials_ = 0;
  for (const Neighbour& neighbour : order_) {
    const int32_t count =
        sequences_[neighbour.sequence].count * (attention.heads / attention.kv_heads);
    const bool joins = shares_tiles && attention.window == 0 && neighbour.shared_tiles > 0 &&
                       !members_.empty() &&
                       std::ssize(queries_) - members_[0].first_query + count <= kBundleQueries;
    // Later queries see more keys, and what is left for the end of a job should be small.
    const int32_t most = ceil_div(count, ceil_div(count, kBundleQueries));
    for (int32_t end = count; end > 0; end -= most) {
      if (!joins) close_bundle();
      add_member(neighbour, std::max(end - most, 0), std::min(end, most), attention);
    }
  }
  close_bundle();
}

void AttentionPlan::add_member(Neighbour neighbour, int32_t first, int32_t count,
                               const Attention& attention) {
  members_.push_back({neighbour, static_cast<int32_t>(queries_.size()), count});
  const SequenceSpan& sequence = sequences_[neighbour.sequence];
  const int32_t group = attention.heads / attention.kv_heads;
  for (int32_t i = first; i < first + count; ++i) {
    const int32_t end = sequence.first_position + i / group + 1;
    const int32_t begin = attention.window == 0 ? 0 : std::max(end - attention.window, 0);
    const int32_t sight = sequence.end_of_sight(end - 1, attention.sees_ahead);
    queries_.push_back({sequence.first_row + i / group, i % group, {begin, sight}});
  }
}

void AttentionPlan::close_bundle() {
  if (members_.empty()) return;
  const int32_t first_query = members_[0].first_query;
  const auto first_visit = static_cast<int32_t>(visits_.size());
  for (int32_t tile = queries_[first_query].keys.begin / kKeyTile, visitors = 1; visitors > 0;
       ++tile) {
    visitors = 0;
    for (const Member& member : members_) {
      if (queries_[member.first_query + member.count - 1].keys.end <= tile * kKeyTile) continue;
      if (visitors++ == 0 || member.neighbour.shared_tiles <= tile) {
        visits_.push_back({.bundle = static_cast<int32_t>(bundles_.size()),
                           .sequence = member.neighbour.sequence,
                           .tile = tile,
                           .first = member.first_query - first_query,
                           .count = 0,
                           .first_partial = partials_});
      }
      visits_.back().count += member.count;
      partials_ += member.count;
    }
  }
  bundles_.push_back({.first_query = first_query,
                      .count = static_cast<int32_t>(queries_.size()) - first_query,
                      .first_visit = first_visit,
                      .end_visit = static_cast<int32_t>(visits_.size())});
  members_.clear();
}

}  // namespace relight::backend::cpu
