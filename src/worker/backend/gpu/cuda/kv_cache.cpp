#include "worker/backend/gpu/cuda/kv_cache.h"

#include "common/base/check.h"
#include "worker/backend/gpu/cuda/kernels/kv_store.h"
#include "worker/backend/gpu/cuda/runtime/card_address_space.h"

namespace relight::backend::cuda {
namespace {

constexpr size_t kChecksAtOnce = 16384;
static_assert(sizeof(KvCheck) == sizeof(BlockCheck) &&
              offsetof(KvCheck, slots) == offsetof(BlockCheck, slots));

}  // namespace

Result<void> KvCache::reserve(const KvShape& shape) {
  shape_ = shape;
  TRY(checks_.reserve(context_.budget, kChecksAtOnce * sizeof(KvCheck)));
  return verdicts_.reserve(context_.budget, kChecksAtOnce * sizeof(int32_t));
}

Result<bool> KvCache::attach(int32_t blocks) {
  const int64_t bytes = blocks * bytes_per_block();
  TRY(context_.budget.grow_kv_to(bytes));
  auto space =
      TRY(card_address_space(context_.card, context_.chunk_bytes, context_.services.progress));
  arena_.emplace(TRY(Arena::open("kv", std::move(space), context_.services.vault)));
  const Arena::Span span = TRY(arena_->claim("pool", bytes));
  arena_->mark_complete("pool");
  pool_ = span.data;
  blocks_ = blocks;
  return span.complete;
}

KvLayer KvCache::layer(int32_t index) const {
  RELIGHT_CHECK(pool_ != nullptr && index < shape_.layers);
  std::byte* checksums = pool_ + shape_.layers * blocks_ * value_bytes();
  return {.values = pool_ + index * blocks_ * value_bytes(),
          .checksums = reinterpret_cast<uint32_t*>(checksums + index * blocks_ * checksum_bytes()),
          .type = type(),
          .heads = shape_.kv_heads,
          .head_size = shape_.head_size,
          .block_size = context_.config.block_size};
}

Result<std::vector<int32_t>> KvCache::find_damaged(std::span<const KvCheck> checks) {
  Stream& stream = context_.stream;
  std::vector<int32_t> damaged;
  for (size_t first = 0; first < checks.size(); first += kChecksAtOnce) {
    const auto some = checks.subspan(first, std::min(kChecksAtOnce, checks.size() - first));
    std::vector<int32_t> verdicts(some.size());
    const size_t verdict_bytes = verdicts.size() * sizeof(int32_t);
    TRY(stream.copy_now(checks_.data(), some.data(), some.size_bytes()));
    TRY(stream.copy_now(verdicts_.data(), verdicts.data(), verdict_bytes));
    for (int32_t index = 0; index < shape_.layers; ++index) {
      check_blocks(verdicts_.data<int32_t>(), checks_.data<BlockCheck>(), some.size(), layer(index),
                   stream);
    }
    TRY(stream.copy_now(verdicts.data(), verdicts_.data(), verdict_bytes));
    for (size_t i = 0; i < some.size(); ++i) {
      if (verdicts[i] != 0) damaged.push_back(some[i].block);
    }
    context_.services.progress.advance();
  }
  return damaged;
}

Result<void> KvCache::damage(int32_t block) {
  for (int32_t index = 0; index < shape_.layers; ++index) {
    damage_first_slot(block, layer(index), context_.stream);
  }
  return context_.stream.status();
}

}  // namespace relight::backend::cuda
