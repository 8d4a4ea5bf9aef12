#include "worker/backend/cpu/storage/kv_cache.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "worker/backend/cpu/storage/packed_matrix.h"

namespace relight::backend::cpu {
namespace {

// Attention reads the same page of many sheaves. At a stride that is a multiple of a large power of
// two, all of those would compete for the same few sets of each cache.
int64_t spread_over_cache_sets(int64_t bytes) {
  constexpr int64_t kStagger = 4096;
  return bytes > 0 && bytes % (8 * kStagger) == 0 ? bytes + kStagger : bytes;
}

}  // namespace

HeadShape head_shape_of(const KvShape& shape) {
  return {.heads = shape.kv_heads,
          .size = shape.head_size,
          .padded_size = round_up(shape.head_size, kBlockDepth),
          .latent_size = round_up(shape.latent_size, kBlockDepth)};
}

KvCache::KvCache(Context& context, Vault& vault, CacheLayout layout)
    : context_(context),
      layout_(std::move(layout)),
      format_(context.config.fp8_kv_cache
                  ? Format::kFp8
                  : kv_format(context.kernels, float_format(context.config.dtype))),
      memory_(context, vault, place_layers()) {}

BlockMemory::Size KvCache::place_layers() {
  std::vector<int64_t> bytes(columns_);
  std::vector<int32_t> counts(columns_);
  for (const auto& [shape, column] : layout_.kv) {
    layers_.push_back({.heads = head_shape_of(shape),
                       .column = column,
                       .index = counts[column]++,
                       .offset = bytes[column]});
    bytes[column] +=
        static_cast<int64_t>(layers_.back().heads.page_bytes(format_)) * shape.kv_heads;
    sheaf_bytes_ = std::max(sheaf_bytes_, spread_over_cache_sets(bytes[column]));
    sheaf_layers_ = std::max<int64_t>(sheaf_layers_, counts[column]);
  }
  const int64_t sheaves = context_.config.block_size / kPageSlots;
  return {
      .bytes = std::max(sheaves * sheaf_bytes_, layout_.floats_per_block * int64_t{sizeof(float)}),
      .checksums =
          std::max<int64_t>(sheaves * sheaf_layers_ * kPageSlots, layout_.tiles_per_block)};
}

void KvCache::prepare(const Batch& batch) {
  const int32_t block_size = context_.config.block_size;
  for (const SequenceSpan& span : batch.sequences) {
    const int64_t first = int64_t{ceil_div(span.first_position, block_size)} * columns_;
    const int64_t end = int64_t{ceil_div(span.first_position + span.count, block_size)} * columns_;
    for (int64_t i = first; i < std::min(end, std::ssize(span.blocks)); ++i) {
      if (span.blocks[i] != kNoBlock) memory_.will_write(span.blocks[i]);
    }
    for (const StateSave& save : span.saves) {
      for (const int32_t block : save.blocks) memory_.will_write(block);
    }
  }
  memory_.get_memory();
}

void KvCache::store(std::span<const int32_t> blocks, int32_t layer, int32_t position,
                    KvStore store) const {
  const Sheaf sheaf = sheaf_of(blocks, layer, position);
  store.pages = page_at(sheaf, layers_[layer]);
  store.slot = position % kPageSlots;
  checksums_at(sheaf, layers_[layer])[store.slot] =
      context_.kernels.kv[static_cast<int>(format_)].store(store, layers_[layer].heads) ^ kWritten;
}

bool KvCache::is_intact(const BlockCheck& check) const {
  if (check.part >= columns_) return states_.is_intact(check.block, check.part - columns_);
  for (int32_t first = 0; first < check.slots; first += kPageSlots) {
    const Sheaf sheaf{.block = check.block, .index = first / kPageSlots};
    for (const Layer& layer : layers_) {
      if (layer.column != check.part) continue;
      std::array<uint32_t, kPageSlots> found;
      context_.kernels.kv[static_cast<int>(format_)].checksums(page_at(sheaf, layer), layer.heads,
                                                               found.data());
      for (int slot = 0; slot < std::min(kPageSlots, check.slots - first); ++slot) {
        if ((found[slot] ^ kWritten) != checksums_at(sheaf, layer)[slot]) return false;
      }
    }
  }
  return true;
}

Result<std::vector<int32_t>> KvCache::find_damaged(std::span<const BlockCheck> checks) {
  std::vector<uint8_t> intact(checks.size());
  context_.for_each(std::ssize(checks),
                    [&](int64_t i, int /*thread*/) { intact[i] = is_intact(checks[i]) ? 1 : 0; });
  std::vector<int32_t> damaged;
  for (size_t i = 0; i < checks.size(); ++i) {
    if (intact[i] == 0) damaged.push_back(checks[i].block);
  }
  return damaged;
}

Result<void> KvCache::copy_out(std::span<const BlockCopy> copies) {
  for (const BlockCopy& copy : copies) memory_.copy_out(copy.block, copy.host);
  return {};
}

Result<void> KvCache::copy_in(std::span<const BlockCopy> copies) {
  for (const BlockCopy& copy : copies) memory_.copy_in(copy.block, copy.host);
  return {};
}

Result<void> KvCache::damage(int32_t block) {
  if (bytes_per_block() > 0) std::memset(memory_.values(block), kDamageByte, kDamagedBytes);
  return {};
}

}  // namespace relight::backend::cpu
