#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight {

inline constexpr size_t kHugePage = size_t{2} << 20;

enum class Access { kReadOnly, kReadWrite };

// Zeroed memory that can be passed to another process. Pages cost nothing until they are touched.
Result<UniqueFd> create_shared_memory(const std::string& name, size_t bytes);

// Asks for the huge page of shared memory that holds `address`. Most systems give a memfd none
// unless asked in this way, and asking before it is written saves its 512 faults as well.
void request_huge_page(const std::byte* address);

// The same for a range of the memory at `base`, from any thread. `is_huge` has a flag for each huge
// page from there on, so that none is asked for twice.
void request_huge_pages(const std::byte* base, uint8_t* is_huge, size_t offset, size_t bytes);

class Mapping {
 public:
  // All of `fd`, shared with whoever else maps it.
  static Result<Mapping> of(int fd, Access access);

  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping();

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  explicit Mapping(std::span<std::byte> bytes) : bytes_(bytes) {}

  std::span<std::byte> bytes_;
};

}  // namespace relight
