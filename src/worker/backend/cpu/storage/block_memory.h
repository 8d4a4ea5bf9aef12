#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/base/memory/arena.h"
#include "worker/backend/cpu/context.h"

namespace relight::backend::cpu {

// The cache's blocks and their checksums, in an arena that outlives the worker. Each block is
// contiguous, so the memory that is touched grows with the blocks that are used.
class BlockMemory {
 public:
  struct Size {
    int64_t bytes = 0;
    int64_t checksums = 0;
  };

  BlockMemory(Context& context, Vault& vault, Size size)
      : context_(context), vault_(vault), size_(size) {}

  int64_t bytes_per_block() const { return size_.bytes + size_.checksums * sizeof(uint32_t); }
  // Returns whether an earlier worker had attached it.
  Result<bool> attach(int32_t blocks);

  std::byte* values(int32_t block) const { return values_ + block * size_.bytes; }
  uint32_t* checksums(int32_t block) const { return checksums_ + block * size_.checksums; }

  // Notes a block that is about to be written, and then gets the memory of all those noted.
  void will_write(int32_t block);
  void get_memory();
  // Gets one more huge page for the blocks that will be used next, unless there are enough.
  bool get_memory_ahead();

  // The values and then the checksums. Another thread may call these while a step runs.
  void copy_out(int32_t block, std::byte* to) const;
  void copy_in(int32_t block, const std::byte* from) const;

 private:
  Context& context_;
  Vault& vault_;
  Size size_;

  std::optional<Arena> arena_;
  std::byte* values_ = nullptr;
  uint32_t* checksums_ = nullptr;
  std::span<uint8_t> is_huge_;   // For each huge page's worth of `values_`: it has been asked for.
  int64_t huge_pages_used_ = 0;  // Up to the last that a step has written.
  std::vector<int64_t> fresh_;
};

// Mixed into every checksum. Zeros hash to zero, and memory that was never written must not pass
// for intact.
inline constexpr uint32_t kWritten = 0x52656c69;

}  // namespace relight::backend::cpu
