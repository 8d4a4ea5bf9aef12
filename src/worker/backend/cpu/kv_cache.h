#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/base/arena.h"
#include "worker/backend/backend.h"
#include "worker/backend/cpu/context.h"

namespace relight::backend::cpu {

// The pool of KV blocks, in an arena that outlives the worker. A block is a run of sheaves, and a
// sheaf is the [layers][KV heads] pages of kPageSlots positions, so the memory that is touched
// grows with the blocks that are used.
class KvCache final : public CacheStorage {
 public:
  KvCache(Context& context, Vault& vault, const KvShape& shape);

  Format format() const { return format_; }
  const HeadShape& heads() const { return heads_; }
  int64_t bytes_per_block() const override;

  Result<bool> attach(int32_t blocks) override;
  // Gets the memory of the blocks that the batch will write.
  void prepare(const Batch& batch);
  // Gets one more huge page for the blocks that will be used next, unless there are enough.
  bool get_memory_ahead();

  // The page of the first KV head that holds this position.
  std::byte* page(std::span<const int32_t> blocks, int32_t layer, int32_t position) const {
    return page_at(sheaf_index(blocks, position), layer);
  }
  // Fills in the place of `store`.
  void store(std::span<const int32_t> blocks, int32_t layer, int32_t position, KvStore store) const;

  Result<std::vector<int32_t>> find_damaged(std::span<const KvCheck> checks) override;
  Result<void> damage(int32_t block) override;

 private:
  int64_t sheaf_index(std::span<const int32_t> blocks, int32_t position) const {
    const int32_t block_size = context_.config.block_size;
    const int64_t slot =
        int64_t{blocks[position / block_size]} * block_size + position % block_size;
    return slot / kPageSlots;
  }
  std::byte* page_at(int64_t sheaf, int32_t layer) const {
    return pages_ + sheaf * sheaf_bytes_ + layer * all_heads_bytes_;
  }
  uint32_t* checksums_at(int64_t sheaf, int32_t layer) const {
    return checksums_ + (sheaf * layers_ + layer) * kPageSlots;
  }
  bool is_intact(const KvCheck& check) const;

  Context& context_;
  Vault& vault_;
  Format format_;
  int32_t layers_;
  HeadShape heads_;
  int64_t all_heads_bytes_;
  int64_t sheaf_bytes_;

  std::optional<Arena> arena_;
  std::byte* pages_ = nullptr;
  uint32_t* checksums_ = nullptr;
  std::span<uint8_t> is_huge_;   // For each huge page's worth of `pages_`: it has been asked for.
  int64_t huge_pages_used_ = 0;  // Up to the last that a step has written.
  std::vector<int64_t> fresh_;
};

}  // namespace relight::backend::cpu
