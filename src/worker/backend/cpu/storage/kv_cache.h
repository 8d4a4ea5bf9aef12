#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "worker/backend/batch.h"
#include "worker/backend/cache_layout.h"
#include "worker/backend/cache_storage.h"
#include "worker/backend/cpu/context.h"
#include "worker/backend/cpu/storage/block_memory.h"
#include "worker/backend/cpu/storage/state_cache.h"

namespace relight::backend::cpu {

// What the cache's blocks hold. A block of KV is a run of sheaves, and a sheaf is the
// [layers of its column][KV heads] pages of kPageSlots positions.
class KvCache final : public CacheStorage {
 public:
  KvCache(Context& context, Vault& vault, CacheLayout layout);
  KvCache(const KvCache&) = delete;
  KvCache& operator=(const KvCache&) = delete;

  const CacheLayout& layout() const { return layout_; }
  Format format() const { return format_; }
  const StateCache& states() const { return states_; }

  const CacheShape& shape() const override { return layout_.shape; }
  int64_t bytes_per_block() const override { return memory_.bytes_per_block(); }
  Result<bool> attach(int32_t blocks) override { return memory_.attach(blocks); }
  Result<std::vector<int32_t>> find_damaged(std::span<const BlockCheck> checks) override;
  Result<void> damage(int32_t block) override;
  Result<void> copy_out(std::span<const BlockCopy> copies) override;
  Result<void> copy_in(std::span<const BlockCopy> copies) override;

  // Gets the memory of the blocks that the batch will write.
  void prepare(const Batch& batch);
  bool get_memory_ahead() { return memory_.get_memory_ahead(); }

  // The page of the first KV head that holds this position. For one that the layer's window has
  // passed, it is some other page.
  std::byte* page(std::span<const int32_t> blocks, int32_t layer, int32_t position) const {
    return page_at(sheaf_of(blocks, layer, position), layers_[layer]);
  }
  // Fills in the place of `store`.
  void store(std::span<const int32_t> blocks, int32_t layer, int32_t position, KvStore store) const;

 private:
  struct Layer {
    HeadShape heads;
    int32_t column = 0;
    int32_t index = 0;   // Among its column's.
    int64_t offset = 0;  // In a sheaf.
  };
  struct Sheaf {
    int32_t block = 0;
    int32_t index = 0;
  };

  BlockMemory::Size place_layers();

  Sheaf sheaf_of(std::span<const int32_t> blocks, int32_t layer, int32_t position) const {
    const int32_t block_size = context_.config.block_size;
    const int32_t block = blocks[position / block_size * columns_ + layers_[layer].column];
    return {.block = std::max(block, 0), .index = position % block_size / kPageSlots};
  }
  std::byte* page_at(Sheaf sheaf, const Layer& layer) const {
    return memory_.values(sheaf.block) + sheaf.index * sheaf_bytes_ + layer.offset;
  }
  uint32_t* checksums_at(Sheaf sheaf, const Layer& layer) const {
    return memory_.checksums(sheaf.block) +
           (sheaf.index * sheaf_layers_ + layer.index) * kPageSlots;
  }
  bool is_intact(const BlockCheck& check) const;

  Context& context_;
  const CacheLayout layout_;
  const Format format_;
  const int32_t columns_ = layout_.shape.columns();
  std::vector<Layer> layers_;
  int64_t sheaf_bytes_ = 0;  // Both are of the fullest column.
  int64_t sheaf_layers_ = 0;
  BlockMemory memory_;
  StateCache states_{context_.kernels.states, layout_, memory_};
};

HeadShape head_shape_of(const KvShape& shape);

}  // namespace relight::backend::cpu
