#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "common/base/result.h"
#include "common/base/stored_tensor.h"

namespace relight::checkpoint {

struct NamedTensor {
  std::string name;
  StoredTensor tensor;
};

// The tensors in the contents of a safetensors file, which they borrow. Only the header is read.
// They are sure to tile the data exactly, each with as many bytes as its shape and type need.
Result<std::vector<NamedTensor>> parse_safetensors(std::span<const std::byte> file);

}  // namespace relight::checkpoint
