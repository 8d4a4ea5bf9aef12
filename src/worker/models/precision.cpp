#include "worker/models/precision.h"

#include <algorithm>

namespace relight::models {

// `int4` has the budget of llama.cpp's Q4_K_M, and spends it where errors cost most: on the mixers'
// inputs, and on what the first and last layers add to the stream.
Precision precision_of(MatrixRole role, int32_t layer, const checkpoint::ModelConfig& model,
                       Encoding quantize_to, bool takes_lean) {
  using enum Encoding;
  const bool is_lean = quantize_to == kInt4 && takes_lean;
  if (role == MatrixRole::kLookup && is_lean) return {kInt4, 5};
  if (role == MatrixRole::kLookup || role == MatrixRole::kHead) {
    // Four bits, or FP8's three of mantissa, cost far more accuracy here than in a layer.
    return {quantize_to == kInt8 || quantize_to == kInt4 ? kInt8 : kFloat};
  }
  if (!is_lean) return {quantize_to};

  const auto is_in_outer = [&](int32_t parts) {
    return role == MatrixRole::kToStream &&
           std::min(layer, model.layers - 1 - layer) < model.layers / parts;
  };
  // That format's blocks of 256 do not fit such a model, and it then takes a bit more a weight.
  if (model.hidden_size % 256 != 0) return is_in_outer(12) ? Precision{kInt8} : Precision{kInt4, 5};
  return {kInt4, role == MatrixRole::kFromStream || is_in_outer(4) ? 5 : 4};
}

}  // namespace relight::models
