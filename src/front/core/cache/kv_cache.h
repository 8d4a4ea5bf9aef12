#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <unordered_set>
#include <vector>

#include "common/base/cache_shape.h"
#include "common/base/function_ref.h"
#include "front/core/cache/block_pool.h"
#include "front/core/cache/prefix_index.h"
#include "front/core/replica.h"
#include "front/core/sequence.h"
#include "front/core/tiers/tiers.h"

namespace relight::core {

// Gives sequences their blocks and states from one pool, and shares equal prefixes between them.
class KvCache {
 public:
  explicit KvCache(const ReplicaConfig& config) : config_(config) {}
  KvCache(const KvCache&) = delete;
  KvCache& operator=(const KvCache&) = delete;

  // It takes on what the workers found of an earlier front's.
  void open(const WorkersReady& workers);
  Tiers& tiers() { return tiers_; }
  const Tiers& tiers() const { return tiers_; }
  const CacheShape& shape() const { return shape_; }
  int32_t blocks() const { return pool_.size(); }
  int32_t free_blocks() const { return pool_.free_blocks(); }
  int32_t lines_for(int32_t positions) const { return ceil_div(positions, config_.block_size); }
  int32_t most_guesses() const {
    return has_state() ? kMaxStateSaves - 1 : config_.max_num_batched_tokens;
  }

  // Admission and growth: kv_cache.cpp.

  // Whether the sequence could get that far with the pool to itself.
  bool can_hold(const Sequence& sequence, int32_t positions) const;
  // What `place` wants for it, without a prefix hit.
  int32_t blocks_for(const Sequence& sequence) const { return blocks_for(sequence, 0); }
  // Gives a sequence that holds nothing enough for all its tokens, cached ones first if `reuse`, so
  // that a prompt never stalls half done. It does nothing unless `spare` blocks would stay free.
  bool place(Sequence& sequence, bool reuse, int32_t spare);
  // Whether `place` would succeed if these running sequences gave up their blocks.
  bool would_place(Sequence& sequence, bool reuse, int32_t spare,
                   std::span<Sequence* const> without) const;
  // What a sequence must have to go on running. All or nothing.
  bool keep_up(Sequence& sequence);
  // Moves its windows ahead for its next row, as far as there is room.
  void look_ahead(Sequence& sequence);
  // Gets what a row of up to `count` more positions needs, and returns how many there is room for.
  int32_t provide(Sequence& sequence, int32_t count);
  // Gets all that a row needs which ends there and has so many guesses, or nothing.
  bool grow(Sequence& sequence, int32_t end, int32_t guesses = 0);

  // Tells a row that has been provided for where its new lines and its states are.
  void append_lines(const Sequence& sequence, int32_t first, int32_t end,
                    std::vector<protocol::BlockId>& blocks) const;
  void add_states(Sequence& sequence, protocol::Row& row);

  // The row that ends at `row_end` has moved `computed` on.
  void on_commit(Sequence& sequence, int32_t row_end);
  // Its rows in flight will never be acknowledged.
  void on_abandon(Sequence& sequence);
  // Takes what it holds from this line on, to be released in that order. Unless the shape only
  // grows, the line is 0.
  std::vector<Entry> take_back(Sequence& sequence, int32_t line);
  void release(std::span<const Entry> entries);

  // Sharing and trust: sharing.cpp.

  // In tokens: how much of its text has run before, and from where it could go on.
  int32_t seen_prefix(const SequenceSpec& spec) const;
  int32_t usable_prefix(Sequence& sequence) const;
  // Whether `running` is about to compute something that `waiting` could then share. It is asked to
  // leave a snapshot where the two part.
  bool is_computing_for(Sequence& running, Sequence& waiting) const;

  // The draft head will store nothing more.
  void stop_needing_draft() { index_.stop_needing_draft(); }

  // Withdraws all that it has offered to others, or had from them.
  void unpublish(Sequence& sequence);
  void unpublish_all();  // What is on disk stays.

  // What was stored before a restart is checked when it is next used.
  void distrust_all() { pool_.distrust_all(); }
  void add_checks(const Sequence& sequence, std::vector<BlockCheck>& checks);
  // Withdraws the entries that have these blocks, and returns them.
  std::unordered_set<Entry> condemn(std::span<const protocol::BlockId> damaged);
  // If it holds one of them, how many of its lines it can keep.
  std::optional<int32_t> lines_unharmed(const Sequence& sequence,
                                        const std::unordered_set<Entry>& condemned) const;

  // Hits from the tiers below: restoring.cpp.

  enum class Restoring : uint8_t { kUnderWay, kDone, kFailed };
  // For a sequence that is restoring. `lost` is sorted, and will never arrive.
  Restoring follow_restore(Sequence& sequence, std::span<const Entry> lost);

  // Preemption with host memory to go to: swapping.cpp.

  // Before it gives up its blocks.
  void swap_out(Sequence& sequence);
  // It is back, or never will be.
  void forget_swap(Sequence& sequence);
  int32_t swapped_sequences() const { return swapped_sequences_; }

 private:
  // How many lines each kind of group is to have, and how many spare states there are to be.
  struct Extent {
    int32_t full_lines = 0;
    int32_t window_lines = 0;
    int32_t spares = 0;
  };

  // Where a waiting sequence would start.
  struct Start {
    PrefixIndex::Match hit;
    std::vector<BlockHash> swapped;  // If there are any, it goes on with these instead.
    std::vector<Entry> on_device;    // Of the one or the other.
  };

  bool caches() const { return config_.prefix_caching && config_.uses_kv; }
  bool has_state() const { return shape_.state_blocks > 0; }
  int32_t stride_of(const Sequence& sequence) const;
  int32_t horizon_of(const Sequence& sequence, int32_t computed) const;
  int32_t blocks_for(const Sequence& sequence, int32_t hit_lines) const;

  bool extend(Holdings& holdings, Extent extent);
  int32_t extend_windows(Holdings& holdings, int32_t lines);
  Entry allocate(Holdings& holdings, int32_t blocks);
  void release(Holdings& holdings, Entry entry);
  void add_save(Holdings& holdings, int32_t position);
  void commit_states(Sequence& sequence, int32_t row_end);
  void pass_windows(Sequence& sequence);

  PrefixIndex::Match match(Sequence& sequence, bool reuse) const;
  // The lines that going on from a hit reads, as far as the device has them.
  std::vector<Entry> entries_of_hit(Sequence& sequence, int32_t lines) const;
  void take_hit(Sequence& sequence, PrefixIndex::Match hit);
  Start start_of(Sequence& sequence, bool reuse) const;
  void take_start(Sequence& sequence, const Start& start);
  std::vector<BlockHash> keys_of_hit(Sequence& sequence, int32_t lines) const;
  // How many of those lines, from the first, the group has in the cache.
  int32_t lines_of_hit(Sequence& sequence, int32_t lines, int32_t part) const;
  int32_t stored_in(const Sequence& sequence, const CacheGroup& group) const {
    return index_.needs(group) ? sequence.computed : sequence.holdings.draft.stored;
  }
  void publish_draft_lines(Sequence& sequence, int32_t part);
  void publish_lines(Sequence& sequence);
  void publish_snapshot(Sequence& sequence, Holdings::Save save);
  void refresh_landmarks(Sequence& sequence, int32_t line, std::vector<Entry>& taken);
  bool will_save_for(Sequence& running, Sequence& waiting, int32_t most_lines) const;

  void for_each_swapped(const Sequence& sequence, FunctionRef<void(int32_t, int32_t)> visit) const;
  BlockHash private_key_of(const Sequence& sequence, int32_t line, int32_t part) const;
  std::optional<BlockHash> find_swapped(Sequence& sequence, int32_t line, int32_t part) const;
  // None, unless some tier has them all.
  std::vector<BlockHash> keys_to_swap_in(Sequence& sequence) const;
  void swap_in(Sequence& sequence, std::span<const Entry> entries);

  const ReplicaConfig& config_;
  CacheShape shape_;
  int32_t window_columns_ = 0;
  uint64_t swaps_ = 0;
  int32_t swapped_sequences_ = 0;
  BlockPool pool_;
  Tiers tiers_{config_, pool_};
  PrefixIndex index_{config_, shape_, pool_, tiers_};
};

}  // namespace relight::core
