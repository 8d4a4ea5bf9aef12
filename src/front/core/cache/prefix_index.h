#pragma once

#include <cstdint>
#include <optional>

#include "common/base/cache_shape.h"
#include "common/base/function_ref.h"
#include "front/core/cache/block_pool.h"
#include "front/core/replica.h"
#include "front/core/sequence.h"
#include "front/core/tiers/tiers.h"

namespace relight::core {

// Finds the pool's entries by the text that they were computed from. A line has a *part* for each
// group, and one more for the snapshot of the state at its end.
class PrefixIndex {
 public:
  struct Match {
    int32_t lines = 0;  // A sequence can go on from here: every group and the state are there.
    int32_t seen = 0;   // Up to here its text is known to have run before.
  };

  PrefixIndex(const ReplicaConfig& config, const CacheShape& shape, const BlockPool& pool,
              const Tiers& tiers)
      : config_(config), shape_(shape), pool_(pool), tiers_(tiers) {}

  int32_t snapshot_part() const { return static_cast<int32_t>(shape_.groups.size()); }
  // Whether going on from a hit needs this group. A draft model's can be computed later, or never.
  bool needs(const CacheGroup& group) const { return !group.is_draft || needs_draft_; }
  void stop_needing_draft() { needs_draft_ = false; }
  // How many lines of a text of this length have keys.
  int32_t keyed_lines(int32_t length) const { return (length - lookahead_) / config_.block_size; }

  // In any tier.
  Match match(Sequence& sequence) const;
  Match match(const SequenceSpec& spec) const;
  int32_t lines_on_device(Sequence& sequence) const;
  // How many of their first `most` lines two sequences share.
  int32_t common_lines(Sequence& one, Sequence& other, int32_t most) const;
  bool share_line(Sequence& one, Sequence& other, int32_t line) const;

  BlockHash key(Sequence& sequence, int32_t line, int32_t part) const;
  std::optional<Entry> find(Sequence& sequence, int32_t line, int32_t part) const {
    return pool_.find(key(sequence, line, part));
  }

 private:
  // `hash_of` is asked for each line in turn.
  Match match(int32_t most, FunctionRef<BlockHash(int32_t)> hash_of, bool any_tier = true) const;
  BlockHash root_of(const SequenceSpec& spec) const;
  BlockHash hash_after(const BlockHash& previous, const SequenceSpec& spec, int32_t line) const;
  BlockHash hash_of(Sequence& sequence, int32_t line) const;

  const ReplicaConfig& config_;
  const CacheShape& shape_;
  const BlockPool& pool_;
  const Tiers& tiers_;
  bool needs_draft_ = is_head(config_.speculation.method);
  // What a draft head stores for a position depends on the next token, so a key covers that too.
  const int32_t lookahead_ = needs_draft_ ? 1 : 0;
};

}  // namespace relight::core
