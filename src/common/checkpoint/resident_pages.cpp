#include "common/checkpoint/resident_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>

#include "common/base/numeric.h"

namespace relight::checkpoint {

void drop_mapped_pages(std::span<const std::byte> bytes) {
  const size_t into_page = reinterpret_cast<uintptr_t>(bytes.data()) % ::getpagesize();
  ::madvise(const_cast<std::byte*>(bytes.data()) - into_page, bytes.size() + into_page,
            MADV_DONTNEED);
}

ResidentPages::~ResidentPages() {
  if (read_ != 0) drop_mapped_pages(bytes_);
}

void ResidentPages::note_read(size_t count) const {
  // A drop walks all of the tensor's page tables, so their number is bounded.
  const size_t interval = std::max<size_t>(2 * kMiB, bytes_.size() / 32);
  const size_t before = read_.fetch_add(count, std::memory_order_relaxed);
  if ((before + count) / interval != before / interval) drop_mapped_pages(bytes_);
}

}  // namespace relight::checkpoint
