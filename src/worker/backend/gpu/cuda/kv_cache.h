#pragma once

#include <optional>
#include <vector>

#include "common/base/arena.h"
#include "worker/backend/gpu/cuda/context.h"

namespace relight::backend::cuda {

// One span of an arena that the keeper holds: every layer's values, then every layer's checksums.
class KvCache final : public CacheStorage {
 public:
  explicit KvCache(Context& context) : context_(context) {}

  Result<void> reserve(const KvShape& shape);
  int64_t bytes_per_block() const override {
    return shape_.layers * (value_bytes() + checksum_bytes());
  }
  Result<bool> attach(int32_t blocks) override;

  KvLayer layer(int32_t index) const;

  Result<std::vector<int32_t>> find_damaged(std::span<const KvCheck> checks) override;
  Result<void> damage(int32_t block) override;

 private:
  // These three are of one block in one layer.
  int64_t vectors() const { return int64_t{2} * shape_.kv_heads * context_.config.block_size; }
  int64_t value_bytes() const { return vectors() * shape_.head_size * size_of(type()); }
  int64_t checksum_bytes() const { return vectors() * sizeof(uint32_t); }
  DType type() const { return context_.config.fp8_kv_cache ? DType::kFp8 : context_.config.dtype; }

  Context& context_;
  KvShape shape_;
  std::optional<Arena> arena_;
  std::byte* pool_ = nullptr;
  int64_t blocks_ = 0;
  DeviceBuffer checks_;
  DeviceBuffer verdicts_;
};

}  // namespace relight::backend::cuda
