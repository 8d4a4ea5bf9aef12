#pragma once

#include <atomic>
#include <cstddef>
#include <span>

namespace relight::checkpoint {

// `bytes` must be part of a file's mapping.
void drop_mapped_pages(std::span<const std::byte> bytes);

// Keeps a mapped tensor from staying in this process's memory once it has been read. Its pages
// remain in the kernel's cache, which is reclaimable, and come back if they are read again.
class ResidentPages {
 public:
  // `bytes` must be part of a file's mapping.
  explicit ResidentPages(std::span<const std::byte> bytes) : bytes_(bytes) {}
  ~ResidentPages();

  // Now and then this drops the pages. Safe to call from several threads at once.
  void note_read(size_t count) const;
  // For reads that are spread over the whole tensor, which is then dropped only at the end.
  void note_scattered_read() const { read_ |= 1; }

 private:
  std::span<const std::byte> bytes_;
  mutable std::atomic<size_t> read_ = 0;
};

}  // namespace relight::checkpoint
