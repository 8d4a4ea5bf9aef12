#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <type_traits>
#include <vector>

#include "common/base/numeric.h"

namespace relight::backend::gpu {

// Where an array lies in a packet, and so in any copy of it.
template <typename T>
struct Placed {
  size_t offset = 0;

  const T* in(const std::byte* copy) const { return reinterpret_cast<const T*>(copy + offset); }
};

// Arrays laid end to end, to cross to the device in one copy. Arrays of the same sizes get the same
// places, which keeps the addresses in a captured graph valid.
class Packet {
 public:
  static constexpr size_t kAlignment = 16;

  // The most that an array adds.
  template <typename T>
  static constexpr size_t room_for(size_t count) {
    return round_up(count * sizeof(T), kAlignment);
  }

  template <typename T>
    requires std::is_trivially_copyable_v<T>
  Placed<T> add(const std::vector<T>& values) {
    const size_t offset = bytes_.size();
    bytes_.resize(offset + room_for<T>(values.size()));
    std::ranges::copy(std::as_bytes(std::span(values)), bytes_.data() + offset);
    return {offset};
  }

  std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::vector<std::byte> bytes_;
};

}  // namespace relight::backend::gpu
