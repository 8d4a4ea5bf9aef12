#include "worker/backend/cpu/storage/block_memory.h"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace relight::backend::cpu {

Result<bool> BlockMemory::attach(int32_t blocks) {
  TRY(context_.memory.charge(Purpose::kKv, blocks * bytes_per_block()));
  arena_.emplace(TRY(Arena::open("kv", TRY(host_address_space()), vault_)));
  const Arena::Span pool = TRY(arena_->claim("pages", blocks * size_.bytes));
  const Arena::Span checksums =
      TRY(arena_->claim("checksums", blocks * size_.checksums * sizeof(uint32_t)));
  const Arena::Span is_huge = TRY(arena_->claim("huge", ceil_div(pool.size, kHugePage)));
  values_ = pool.data;
  checksums_ = reinterpret_cast<uint32_t*>(checksums.data);
  is_huge_ = std::span(reinterpret_cast<uint8_t*>(is_huge.data), ceil_div(pool.size, kHugePage));
  arena_->mark_complete("pages");
  return pool.complete;
}

void BlockMemory::will_write(int32_t block) {
  if (is_huge_.empty()) return;
  const int64_t offset = block * size_.bytes;
  const int64_t last = (offset + size_.bytes - 1) / kHugePage;
  huge_pages_used_ = std::max(huge_pages_used_, last + 1);
  for (int64_t huge = offset / kHugePage; huge <= last; ++huge) {
    if (std::atomic_ref(is_huge_[huge]).exchange(1) == 0) fresh_.push_back(huge);
  }
}

void BlockMemory::get_memory() {
  context_.for_each(std::ssize(fresh_), [&](int64_t i, int /*thread*/) {
    request_huge_page(values_ + fresh_[i] * kHugePage);
  });
  fresh_.clear();
}

// In a virtual machine, fresh memory can cost a sixth of a prefill. Blocks are first used in order,
// and staying only as far ahead as has been used keeps a quiet server small.
bool BlockMemory::get_memory_ahead() {
  constexpr int64_t kMostAhead = 256 * kMiB / kHugePage;
  const std::span rest = is_huge_.subspan(huge_pages_used_);
  const std::span ahead = rest.first(std::min({huge_pages_used_, kMostAhead, std::ssize(rest)}));
  const auto next = std::ranges::find_if(
      ahead, [](uint8_t& is_huge) { return std::atomic_ref(is_huge).exchange(1) == 0; });
  if (next == ahead.end()) return false;
  request_huge_page(values_ + (huge_pages_used_ + (next - ahead.begin())) * kHugePage);
  return true;
}

void BlockMemory::copy_out(int32_t block, std::byte* to) const {
  std::memcpy(to, values(block), size_.bytes);
  std::memcpy(to + size_.bytes, checksums(block), size_.checksums * sizeof(uint32_t));
}

void BlockMemory::copy_in(int32_t block, const std::byte* from) const {
  request_huge_pages(values_, is_huge_.data(), block * size_.bytes, size_.bytes);
  std::memcpy(values(block), from, size_.bytes);
  std::memcpy(checksums(block), from + size_.bytes, size_.checksums * sizeof(uint32_t));
}

}  // namespace relight::backend::cpu
