#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "common/base/result.h"
#include "common/base/tensors/matrix_source.h"
#include "common/checkpoint/configs/quantization_config.h"
#include "common/checkpoint/tensor_store.h"

namespace relight::checkpoint {

using Source = std::unique_ptr<MatrixSource>;

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  Range shifted(int64_t by) const { return {begin + by, end + by}; }
  Range scaled(int64_t by) const { return {begin * by, end * by}; }
};

// A matrix that a checkpoint must hold, in whatever format.
struct StoredMatrix {
  // Set if the tensors have a first axis that runs over experts.
  struct InStack {
    int64_t index = 0;
    int64_t count = 0;
  };

  std::string module;  // "model.layers.0.mlp.up_proj"
  int64_t rows = 0;
  int64_t columns = 0;
  bool transposed = false;  // Unless it is packed, it is stored as [columns, rows], as in GPT-2.
  std::optional<InStack> in_stack;
  // If not 0, each run of this many rows is stored with its two halves interleaved.
  int64_t interleaved_rows = 0;
};

// The part of a stored matrix that one rank needs. Nothing outside it is read.
struct Window {
  Range rows;
  Range columns;
  // If not 0, quantized columns are reordered and padded to at least this many, so that experts
  // agree.
  int64_t least_columns = 0;
};

// Checks and takes the matrix's tensors. The source borrows from `store`. Values that are not
// quantized are converted to `float_type`. Ranks that share the inputs add up their outputs, so
// only the window with the first column gets the bias.
Result<Source> open_matrix(TensorStore& store, const QuantizationConfig& quantization,
                           const StoredMatrix& matrix, const Window& window, DType float_type,
                           bool biased = false);

}  // namespace relight::checkpoint
