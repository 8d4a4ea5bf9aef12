#pragma once

#include <vector>

#include "common/base/matrix_source.h"
#include "common/base/small_floats.h"

namespace relight::checkpoint {

// What a source stands for, as [rows, inputs].
inline std::vector<float> dequantize(const MatrixSource& source, int64_t inputs) {
  const MatrixLayout& layout = source.layout();
  std::vector<std::byte> values(layout.columns * layout.bytes_per_value());
  std::vector<float> scales(layout.groups());
  std::vector<uint8_t> zeros(layout.groups(), layout.encoding == Encoding::kInt4 ? 8 : 128);
  std::vector<float> matrix(layout.rows * inputs);
  for (int64_t row = 0; row < layout.rows; ++row) {
    source.read(row, 1, {.values = values, .scales = scales, .zeros = zeros});
    const std::span<float> line = std::span(matrix).subspan(row * inputs, inputs);
    if (layout.encoding == Encoding::kFloat) {
      to_floats(layout.float_type, values.data(), line);
      continue;
    }
    for (int64_t column = 0; column < layout.columns; ++column) {
      const int64_t input = layout.input_order.empty() ? column : layout.input_order[column];
      if (input < 0) continue;
      const auto code = std::to_integer<uint8_t>(values[column]);
      const int64_t group = column / layout.group_size;
      line[input] += scales[group] * (layout.encoding == Encoding::kFp8
                                          ? fp8_to_float(code)
                                          : static_cast<float>(code - zeros[group]));
    }
  }
  return matrix;
}

}  // namespace relight::checkpoint
