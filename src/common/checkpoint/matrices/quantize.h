#pragma once

#include "common/checkpoint/matrices/stored_matrix.h"

namespace relight::checkpoint {

// Quantizes an unquantized matrix as it is read, for --quantization. FP8 has a scale for each row.
// Integers have one for each 32 weights, which float16 holds exactly, and no zero points. With
// `lean_bits`, kInt4 is as MatrixLayout describes, and the result cannot be fused with another.
Source quantized_at_load(Source matrix, Encoding encoding, int32_t lean_bits = 0);

}  // namespace relight::checkpoint
