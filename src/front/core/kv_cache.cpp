#include "front/core/kv_cache.h"

#include <algorithm>
#include <unordered_map>

#include "common/base/numeric.h"

namespace relight::core {

using protocol::BlockId;

int32_t KvCache::blocks_for(int32_t positions) const {
  return config_.uses_kv ? ceil_div(positions, config_.block_size) : 0;
}

bool KvCache::place(Sequence& sequence, bool reuse, int32_t spare) {
  const std::vector<BlockId> hits = reuse ? find_prefix(sequence) : std::vector<BlockId>();
  const auto held = std::ranges::count_if(hits, [&](BlockId hit) { return !pool_.is_free(hit); });
  if (blocks_for(sequence.length()) - held + spare > free_blocks()) return false;

  for (BlockId hit : hits) {
    pool_.share(hit);
    sequence.blocks.push_back(hit);
  }
  sequence.published = sequence.blocks.size();
  sequence.planned = sequence.computed = sequence.published * config_.block_size;
  return grow(sequence, sequence.length());
}

bool KvCache::would_place(Sequence& sequence, bool reuse, int32_t spare,
                          std::span<Sequence* const> without) const {
  std::unordered_map<BlockId, int32_t> released;
  int32_t available = free_blocks();
  for (const Sequence* other : without) {
    for (BlockId block : other->blocks.view())
      available += ++released[block] == pool_.holders(block);
  }
  if (reuse) {
    for (BlockId hit : find_prefix(sequence)) available += released[hit] < pool_.holders(hit);
  }
  return blocks_for(sequence.length()) + spare <= available;
}

bool KvCache::grow(Sequence& sequence, int32_t positions) {
  const int32_t missing = blocks_for(positions) - sequence.blocks.size();
  if (missing > free_blocks()) return false;
  for (int32_t i = 0; i < missing; ++i) sequence.blocks.push_back(pool_.allocate());
  return true;
}

void KvCache::release(std::span<const BlockId> blocks) {
  // The end of a prefix is of no use without its start, so it is the first to be evicted.
  std::for_each(blocks.rbegin(), blocks.rend(), [&](BlockId block) { pool_.release(block); });
}

void KvCache::publish(Sequence& sequence) {
  if (!caches()) return;
  for (; sequence.published < sequence.computed / config_.block_size; ++sequence.published) {
    pool_.cache(sequence.blocks.view()[sequence.published], hash_of(sequence, sequence.published));
  }
}

void KvCache::unpublish(std::span<const BlockId> blocks) {
  for (BlockId block : blocks) pool_.uncache(block);
}

void KvCache::unpublish_all() {
  for (BlockId block = 0; block < pool_.size(); ++block) pool_.uncache(block);
}

int32_t KvCache::cached_prefix(const SequenceSpec& spec) const {
  BlockHash hash = root_hash(config_.hash_seed, spec.adapter, spec.cache_salt);
  int32_t block = 0;
  for (; block < std::ssize(spec.tokens) / config_.block_size; ++block) {
    hash = next_hash(hash, tokens_of(spec, block));
    if (!pool_.find(hash)) break;
  }
  return block * config_.block_size;
}

bool KvCache::is_computing_for(Sequence& running, Sequence& waiting) const {
  const int32_t block = running.published;
  const int32_t end = (block + 1) * config_.block_size;
  if (!caches() || end > running.reach() || end > waiting.reusable()) return false;
  const BlockHash hash = hash_of(running, block);
  return hash == hash_of(waiting, block) && !pool_.find(hash);
}

void KvCache::add_checks(const Sequence& sequence, std::vector<BlockCheck>& checks) {
  int32_t stored = sequence.computed;
  for (BlockId block : sequence.blocks.view()) {
    if (!pool_.trust(block) && stored > 0) {
      checks.push_back({.block = block, .slots = std::min(stored, config_.block_size)});
    }
    stored -= config_.block_size;
  }
}

std::span<const Token> KvCache::tokens_of(const SequenceSpec& spec, int32_t block) const {
  const size_t size = config_.block_size;
  return std::span(spec.tokens).subspan(block * size, size);
}

BlockHash KvCache::hash_of(Sequence& sequence, int32_t block) const {
  const SequenceSpec& spec = sequence.spec;
  std::vector<BlockHash>& hashes = sequence.hashes;
  while (std::ssize(hashes) <= block) {
    const BlockHash previous = hashes.empty()
                                   ? root_hash(config_.hash_seed, spec.adapter, spec.cache_salt)
                                   : hashes.back();
    hashes.push_back(next_hash(previous, tokens_of(spec, static_cast<int32_t>(hashes.size()))));
  }
  return hashes[block];
}

std::vector<BlockId> KvCache::find_prefix(Sequence& sequence) const {
  std::vector<BlockId> hits;
  if (!caches()) return hits;
  for (int32_t block = 0; block < sequence.reusable() / config_.block_size; ++block) {
    const std::optional<BlockId> hit = pool_.find(hash_of(sequence, block));
    if (!hit) break;
    hits.push_back(*hit);
  }
  return hits;
}

}  // namespace relight::core
