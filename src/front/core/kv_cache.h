#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "front/core/block_pool.h"
#include "front/core/replica.h"
#include "front/core/sequence.h"

namespace relight::core {

// Gives sequences their blocks, and shares equal prefixes between them.
class KvCache {
 public:
  explicit KvCache(const ReplicaConfig& config) : config_(config) {}

  void resize(int32_t blocks) { pool_ = BlockPool(blocks); }
  int32_t blocks() const { return pool_.size(); }
  int32_t free_blocks() const { return pool_.free_blocks(); }
  int32_t blocks_for(int32_t positions) const;

  // Gives a sequence with no blocks enough for all its tokens, cached ones first if `reuse`, so
  // that a prompt never stalls half done. It does nothing unless `spare` blocks would stay free.
  bool place(Sequence& sequence, bool reuse, int32_t spare);
  // Whether `place` would succeed if these running sequences gave up their blocks.
  bool would_place(Sequence& sequence, bool reuse, int32_t spare,
                   std::span<Sequence* const> without) const;
  // All or nothing.
  bool grow(Sequence& sequence, int32_t positions);
  void release(std::span<const protocol::BlockId> blocks);

  // Offers the sequence's newly computed blocks to others.
  void publish(Sequence& sequence);
  void unpublish(std::span<const protocol::BlockId> blocks);
  void unpublish_all();

  int32_t cached_prefix(const SequenceSpec& spec) const;
  // Whether the next block of `running` is one that `waiting` needs and could then share.
  bool is_computing_for(Sequence& running, Sequence& waiting) const;

  // KV from before a restart is checked when it is next used.
  void distrust_all() { pool_.distrust_all(); }
  void add_checks(const Sequence& sequence, std::vector<BlockCheck>& checks);

 private:
  bool caches() const { return config_.prefix_caching && config_.uses_kv; }
  std::span<const Token> tokens_of(const SequenceSpec& spec, int32_t block) const;
  BlockHash hash_of(Sequence& sequence, int32_t block) const;
  std::vector<protocol::BlockId> find_prefix(Sequence& sequence) const;

  const ReplicaConfig& config_;
  BlockPool pool_;
};

}  // namespace relight::core
