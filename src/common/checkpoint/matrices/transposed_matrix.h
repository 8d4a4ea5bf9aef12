#pragma once

#include "common/checkpoint/matrices/stored_matrix.h"

namespace relight::checkpoint {

// The transpose of a small matrix of any encoding, unquantized and without its bias. The first
// read takes all of it into memory.
Source transposed(Source matrix, DType float_type);

}  // namespace relight::checkpoint
