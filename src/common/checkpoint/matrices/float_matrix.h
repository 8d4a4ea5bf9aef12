#pragma once

#include <cstddef>
#include <span>

#include "common/checkpoint/matrices/stored_matrix.h"

namespace relight::checkpoint {

// A window on a mapped tensor of [rows, columns], or if `transposed` of [columns, rows].
Source float_matrix(const StoredTensor& tensor, bool transposed, const Window& window,
                    DType float_type);

// `dtype` is kBF16, kF16 or kF32.
void store_floats(std::span<const float> values, DType dtype, std::byte* out);

}  // namespace relight::checkpoint
