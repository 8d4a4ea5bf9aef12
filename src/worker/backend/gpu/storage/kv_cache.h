#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "worker/backend/cache_layout.h"
#include "worker/backend/cache_storage.h"
#include "worker/backend/gpu/context.h"
#include "worker/backend/gpu/storage/buffers.h"

namespace relight::backend::gpu {

// As few spans as the device allows, which the keeper holds. Each has its blocks' checksums, and
// then their values.
// A block of KV is the layers of its column, one after another. With windows there is one more
// block, of zeros: see StepLimits::zero_block.
class KvCache final : public CacheStorage {
 public:
  explicit KvCache(Context& context) : context_(context) {}

  Result<void> reserve(CacheLayout layout);
  const CacheLayout& layout() const { return layout_; }
  const CacheShape& shape() const override { return layout_.shape; }
  int64_t bytes_per_block() const override {
    return block_bytes_ + block_checksums_ * sizeof(uint32_t);
  }
  // What `attach` takes beyond its blocks.
  int64_t extra_bytes() const { return has_windows() ? bytes_per_block() : 0; }
  Result<bool> attach(int32_t blocks) override;
  int32_t zero_block() const { return blocks_; }

  // Its values.
  std::byte* block(int32_t index) const {
    return values_ + shifts_[index / piece_blocks_] + index % piece_blocks_ * block_bytes_;
  }
  KvLayer layer(int32_t index) const;
  StateLayer state(int32_t index) const;

  Result<std::vector<int32_t>> find_damaged(std::span<const BlockCheck> checks) override;
  Result<void> damage(int32_t index) override;
  Result<void> prepare_copies() override;
  Result<void> copy_out(std::span<const BlockCopy> copies) override;
  Result<void> copy_in(std::span<const BlockCopy> copies) override;

 private:
  // Where a layer starts in its block.
  struct Start {
    int64_t bytes = 0;
    int64_t checksums = 0;
  };

  void place_layers();
  Result<void> upload_tiles();
  // The checks are of one column, or all of states.
  Result<void> add_damaged(std::span<const BlockCheck> checks, int32_t column,
                           std::vector<int32_t>& damaged);

  // These two are of one layer in one block.
  int64_t vectors(const KvShape& kv) const {
    return int64_t{kv.vectors_per_position()} * context_.config.block_size;
  }
  int64_t layer_bytes(const KvShape& kv) const {
    return vectors(kv) * kv.head_size * size_of(type());
  }
  DType type() const { return context_.config.fp8_kv_cache ? DType::kFp8 : context_.config.dtype; }
  bool has_windows() const {
    return std::ranges::any_of(layout_.shape.groups, &CacheGroup::window);
  }
  PoolPieces pieces() const { return {shift_table_.data<int64_t>(), piece_blocks_}; }
  StateMemory state_memory() const;
  std::vector<Crossing> crossings_of(std::span<const BlockCopy> copies) const;

  Context& context_;
  CacheLayout layout_;
  std::vector<Start> starts_;
  int64_t block_bytes_ = 0;
  int64_t block_checksums_ = 0;
  std::vector<int64_t> first_places_;  // Of each state, in `places_`.
  DeviceBuffer places_;
  DeviceBuffer extents_;

  std::unique_ptr<KeptSpans> arena_;
  int32_t piece_blocks_ = 0;
  std::vector<int64_t> shifts_;  // See PoolPieces.
  DeviceBuffer shift_table_;
  std::byte* values_ = nullptr;
  uint32_t* checksums_ = nullptr;
  int32_t blocks_ = 0;
  DeviceBuffer checks_;
  DeviceBuffer verdicts_;
  std::unique_ptr<Ferry> ferry_;
};

}  // namespace relight::backend::gpu
