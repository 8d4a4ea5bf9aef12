#include "common/base/memory/host_memory.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>

namespace relight {

Result<UniqueFd> create_shared_memory(const std::string& name, size_t bytes) {
  // Not /dev/shm, which containers keep small.
  UniqueFd fd(::memfd_create(("relight-" + name).c_str(), MFD_CLOEXEC));
  if (!fd || ::ftruncate(fd.get(), static_cast<off_t>(bytes)) != 0) {
    return errno_error("create shared memory for " + name);
  }
  return fd;
}

void request_huge_page(const std::byte* address) {
  constexpr int kCollapse = 25;  // MADV_COLLAPSE, since Linux 6.1.
  const std::byte* start = address - reinterpret_cast<uintptr_t>(address) % kHugePage;
  // A range without any page is not collapsed.
  [[maybe_unused]] const std::byte touched = *static_cast<const volatile std::byte*>(start);
  ::madvise(const_cast<std::byte*>(start), kHugePage, kCollapse);
}

void request_huge_pages(const std::byte* base, uint8_t* is_huge, size_t offset, size_t bytes) {
  for (size_t page = offset / kHugePage; page * kHugePage < offset + bytes; ++page) {
    if (std::atomic_ref(is_huge[page]).exchange(1) == 0) request_huge_page(base + page * kHugePage);
  }
}

Result<Mapping> Mapping::of(int fd, Access access) {
  struct stat status{};
  if (::fstat(fd, &status) != 0) return errno_error("measure a file");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return Mapping();
  const int protection = PROT_READ | (access == Access::kReadWrite ? PROT_WRITE : 0);
  void* address = ::mmap(nullptr, size, protection, MAP_SHARED, fd, 0);
  if (address == MAP_FAILED) return errno_error("map a file");
  return Mapping({static_cast<std::byte*>(address), size});
}

Mapping::~Mapping() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

}  // namespace relight
