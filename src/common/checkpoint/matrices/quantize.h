#pragma once

#include "common/checkpoint/matrices/stored_matrix.h"

namespace relight::checkpoint {

// Asks for kInt4 with MatrixLayout::lean_bits. Such a matrix cannot be fused with another.
struct LeanCodes {
  int32_t bits = 0;
  int64_t first_measured_row = 0;  // The columns' scales suit the rows from here on.
};

// Quantizes an unquantized matrix as it is read, for --quantization. FP8 has a scale for each row.
// Integers have one for each 32 weights, which float16 holds exactly, and no zero points.
Source quantized_at_load(Source matrix, Encoding encoding, LeanCodes lean = {});

}  // namespace relight::checkpoint
