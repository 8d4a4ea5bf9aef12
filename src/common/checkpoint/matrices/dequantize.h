#pragma once

// The plain numbers that a source stands for.

#include <cstdint>
#include <vector>

#include "common/checkpoint/matrices/stored_matrix.h"

namespace relight::checkpoint {

// [count, inputs], in the order of the inputs and without the bias.
std::vector<float> read_floats(const MatrixSource& source, int64_t first_row, int64_t count);

inline std::vector<float> read_floats(const MatrixSource& source) {
  return read_floats(source, 0, source.layout().rows);
}

// Both must have the same shape. It stops reading at the first difference.
bool have_equal_values(const MatrixSource& a, const MatrixSource& b);

// The same matrix, unquantized. `float_type` is kBF16, kF16 or kF32.
Source dequantized(Source matrix, DType float_type);

}  // namespace relight::checkpoint
