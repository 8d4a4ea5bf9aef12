#pragma once

// What --quantization makes of each matrix.

#include <cstdint>

#include "common/base/tensors/matrix_source.h"
#include "common/checkpoint/configs/model_config.h"

namespace relight::models {

struct Precision {
  Encoding encoding = Encoding::kFloat;
  int32_t lean_bits = 0;
};

enum class MatrixRole : uint8_t {
  kFromStream,  // Such as the queries, keys and values.
  kWide,        // A gate and up, or an expert's first matrix.
  kToStream,
  kLookup,  // A table of tokens that is not also the head.
  kHead,
};

// `takes_lean` is the back end's WeightStorage::takes_lean_matrices.
Precision precision_of(MatrixRole role, int32_t layer, const checkpoint::ModelConfig& model,
                       Encoding quantize_to, bool takes_lean);

}  // namespace relight::models
