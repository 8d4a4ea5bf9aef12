#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <utility>

#include "common/base/result.h"
#include "common/base/unique_fd.h"

namespace relight {

enum class Access { kReadOnly, kReadWrite };

// Zeroed memory that can be passed to another process. Pages cost nothing until they are touched.
Result<UniqueFd> create_shared_memory(const std::string& name, size_t bytes);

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
