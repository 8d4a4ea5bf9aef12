#include "worker/backend/cpu/kv_cache.h"

#include <algorithm>
#include <array>

#include "worker/backend/cpu/packed_matrix.h"

namespace relight::backend::cpu {
namespace {

// Zeros hash to zero, and memory that was never written must not pass for intact.
constexpr uint32_t kWritten = 0x52656c69;

// Attention reads the same page of many sheaves. At a stride that is a multiple of a large power of
// two, all of those would compete for the same few sets of each cache.
int64_t spread_over_cache_sets(int64_t bytes) {
  constexpr int64_t kStagger = 4096;
  return bytes > 0 && bytes % (8 * kStagger) == 0 ? bytes + kStagger : bytes;
}

}  // namespace

KvCache::KvCache(Context& context, Vault& vault, const KvShape& shape)
    : context_(context),
      vault_(vault),
      format_(context.config.fp8_kv_cache
                  ? Format::kFp8
                  : kv_format(context.kernels, float_format(context.config.dtype))),
      layers_(shape.layers),
      heads_{.heads = shape.kv_heads,
             .size = shape.head_size,
             .padded_size = round_up(shape.head_size, kBlockDepth)},
      all_heads_bytes_(static_cast<int64_t>(heads_.page_bytes(format_)) * heads_.heads),
      sheaf_bytes_(spread_over_cache_sets(all_heads_bytes_ * layers_)) {}

int64_t KvCache::bytes_per_block() const {
  constexpr int64_t kChecksumBytes = kPageSlots * sizeof(uint32_t);
  return (sheaf_bytes_ + kChecksumBytes * layers_) * (context_.config.block_size / kPageSlots);
}

Result<bool> KvCache::attach(int32_t blocks) {
  TRY(context_.memory.charge(Purpose::kKv, blocks * bytes_per_block()));
  const int64_t sheaves = int64_t{blocks} * (context_.config.block_size / kPageSlots);
  arena_.emplace(TRY(Arena::open("kv", TRY(host_address_space()), vault_)));
  const Arena::Span pool = TRY(arena_->claim("pages", sheaves * sheaf_bytes_));
  const Arena::Span checksums =
      TRY(arena_->claim("checksums", sheaves * layers_ * kPageSlots * sizeof(uint32_t)));
  const Arena::Span is_huge = TRY(arena_->claim("huge", ceil_div(pool.size, kHugePage)));
  pages_ = pool.data;
  checksums_ = reinterpret_cast<uint32_t*>(checksums.data);
  is_huge_ = std::span(reinterpret_cast<uint8_t*>(is_huge.data), ceil_div(pool.size, kHugePage));
  arena_->mark_complete("pages");
  return pool.complete;
}

void KvCache::prepare(const Batch& batch) {
  if (pages_ == nullptr || layers_ == 0) return;
  fresh_.clear();
  for (const SequenceSpan& sequence : batch.sequences) {
    const int32_t end = sequence.first_position + sequence.count;
    for (int32_t position = round_up(sequence.first_position, kPageSlots);
         position < end && !sequence.blocks.empty(); position += kPageSlots) {
      const int64_t offset = page(sequence.blocks, 0, position) - pages_;
      const int64_t last = (offset + sheaf_bytes_ - 1) / kHugePage;
      huge_pages_used_ = std::max(huge_pages_used_, last + 1);
      for (int64_t huge = offset / kHugePage; huge <= last; ++huge) {
        if (std::exchange(is_huge_[huge], 1) == 0) fresh_.push_back(huge);
      }
    }
  }
  context_.for_each(std::ssize(fresh_), [&](int64_t i, int /*thread*/) {
    request_huge_page(pages_ + fresh_[i] * kHugePage);
  });
}

// In a virtual machine, fresh memory can cost a sixth of a prefill. Blocks are first used in order,
// and staying only as far ahead as has been used keeps a quiet server small.
bool KvCache::get_memory_ahead() {
  constexpr int64_t kMostAhead = 256 * kMiB / kHugePage;
  const std::span rest = is_huge_.subspan(huge_pages_used_);
  const std::span ahead = rest.first(std::min({huge_pages_used_, kMostAhead, std::ssize(rest)}));
  const auto next = std::ranges::find(ahead, 0);
  if (next == ahead.end()) return false;
  *next = 1;
  request_huge_page(pages_ + (huge_pages_used_ + (next - ahead.begin())) * kHugePage);
  return true;
}

void KvCache::store(std::span<const int32_t> blocks, int32_t layer, int32_t position,
                    KvStore store) const {
  const int64_t sheaf = sheaf_index(blocks, position);
  store.pages = page_at(sheaf, layer);
  store.slot = position % kPageSlots;
  checksums_at(sheaf, layer)[store.slot] =
      context_.kernels.kv[static_cast<int>(format_)].store(store, heads_) ^ kWritten;
}

bool KvCache::is_intact(const KvCheck& check) const {
  for (int32_t first = 0; first < check.slots; first += kPageSlots) {
    const int64_t sheaf = sheaf_index({&check.block, 1}, first);
    for (int32_t layer = 0; layer < layers_; ++layer) {
      std::array<uint32_t, kPageSlots> found;
      context_.kernels.kv[static_cast<int>(format_)].checksums(page_at(sheaf, layer), heads_,
                                                               found.data());
      for (int slot = 0; slot < std::min(kPageSlots, check.slots - first); ++slot) {
        if ((found[slot] ^ kWritten) != checksums_at(sheaf, layer)[slot]) return false;
      }
    }
  }
  return true;
}

Result<std::vector<int32_t>> KvCache::find_damaged(std::span<const KvCheck> checks) {
  std::vector<uint8_t> intact(checks.size());
  context_.for_each(std::ssize(checks),
                    [&](int64_t i, int /*thread*/) { intact[i] = is_intact(checks[i]) ? 1 : 0; });
  std::vector<int32_t> damaged;
  for (size_t i = 0; i < checks.size(); ++i) {
    if (intact[i] == 0) damaged.push_back(checks[i].block);
  }
  return damaged;
}

Result<void> KvCache::damage(int32_t block) {
  const std::vector<float> wrong(size_t{1} * heads_.heads * heads_.size, 7.0F);
  for (int32_t layer = 0; layer < layers_; ++layer) {
    context_.kernels.kv[static_cast<int>(format_)].store(
        {.keys = wrong.data(), .values = wrong.data(), .pages = page({&block, 1}, layer, 0)},
        heads_);
  }
  return {};
}

}  // namespace relight::backend::cpu
