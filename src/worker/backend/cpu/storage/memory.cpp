#include "worker/backend/cpu/storage/memory.h"

#include <sys/mman.h>

#include <numeric>

#include "common/base/numeric.h"

namespace relight::backend::cpu {

Result<void> Memory::charge(Purpose purpose, int64_t bytes) {
  const int64_t total = std::accumulate(std::begin(charged_), std::end(charged_), bytes);
  if (total > budget_) {
    constexpr std::string_view kCures[] = {
        "The model's weights do not fit. Free some memory, or try --quantization int8",
        "The model's buffers do not fit. Free some memory, or lower --max-num-batched-tokens",
        "The KV cache does not fit. Free some memory, or ask for fewer blocks"};
    return configuration_error("{}: the memory budget is {} MiB, and at least {} MiB are needed.",
                               kCures[static_cast<int>(purpose)], budget_ / kMiB,
                               ceil_div(total, kMiB));
  }
  charged_[static_cast<int>(purpose)] += bytes;
  return {};
}

Result<void*> Memory::allocate_bytes(size_t bytes) {
  if (bytes == 0) return static_cast<void*>(nullptr);
  TRY(charge(Purpose::kBuffers, static_cast<int64_t>(bytes)));
  void* address = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) {
    return Error{.kind = ErrorKind::kOutOfMemory, .message = errno_error("map a buffer").message};
  }
  ::madvise(address, bytes, MADV_HUGEPAGE);
  buffers_.emplace_back(address, Unmap{bytes});
  return address;
}

void Memory::Unmap::operator()(void* address) const { ::munmap(address, bytes); }

}  // namespace relight::backend::cpu
