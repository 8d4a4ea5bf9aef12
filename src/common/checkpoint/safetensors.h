#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/result.h"
#include "common/base/tensors/stored_tensor.h"

namespace relight::checkpoint {

struct NamedTensor {
  std::string name;
  StoredTensor tensor;
};

// The tensors in the contents of a safetensors file, which they borrow. Only the header is read.
// They are sure to tile the data exactly, each with as many bytes as its shape and type need.
Result<std::vector<NamedTensor>> parse_safetensors(std::span<const std::byte> file);

// The same, touching only `start`: a copy of the file's first `header_bytes`.
Result<std::vector<NamedTensor>> parse_safetensors(std::string_view start,
                                                   std::span<const std::byte> file);

// How much of a file of this size to parse, given its first kSafetensorsOpening bytes.
inline constexpr size_t kSafetensorsOpening = 32;
size_t header_bytes(std::string_view opening, size_t file_size);

}  // namespace relight::checkpoint
