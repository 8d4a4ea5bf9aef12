#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace relight {

enum class DType : uint8_t {
  kF32,
  kF16,
  kBF16,
  kFp8,
  kE8M0,
  kF64,
  kI8,
  kU8,
  kI16,
  kI32,
  kI64,
  kBool
};

size_t size_of(DType dtype);
std::string_view name_of(DType dtype);

// A row-major tensor as a checkpoint stores it. The bytes are borrowed, and may be unaligned.
struct StoredTensor {
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  std::span<const std::byte> bytes;
};

// Converts the first `out.size()` elements of `bytes`.
void to_floats(DType dtype, const std::byte* bytes, std::span<float> out);

}  // namespace relight
