#pragma once

#include "common/checkpoint/matrices/stored_matrix.h"

namespace relight::checkpoint {

// Quantizes an unquantized matrix as it is read, for --quantization. FP8 has a scale for each row.
// Integers have one for each 32 weights, which float16 holds exactly, and no zero points.
Source quantized_at_load(Source matrix, Encoding encoding);

}  // namespace relight::checkpoint
