#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/checkpoint/matrices/code_grid.h"
#include "common/checkpoint/matrices/stored_matrix.h"

namespace relight::checkpoint {

// A grid of [rows / rows_per_scale, groups] floats. Without a tensor, each is 1.
struct ScaleGrid {
  StoredTensor tensor;
  int64_t rows_per_scale = 1;
  int64_t columns_per_scale = 0;
  int64_t groups = 0;
  bool transposed = false;
  bool divides = false;  // Each is stored as its reciprocal.
};

// What every quantized format comes down to. All of it is mapped.
struct QuantizedTensors {
  Encoding encoding = Encoding::kFp8;
  CodeGrid codes;
  ScaleGrid scales;
  std::optional<CodeGrid> zeros;  // [rows, groups]
  // Each column's group, below scales.groups. Empty if groups are consecutive columns.
  std::vector<int32_t> group_of_column;
  std::optional<CodeGrid> block_scales;  // For FP4: [rows, blocks]. It then has one group.
};

Source quantized_matrix(QuantizedTensors tensors, const Window& window);

}  // namespace relight::checkpoint
