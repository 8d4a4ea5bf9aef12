#include "common/base/tensors/matrix_source.h"

#include <algorithm>

namespace relight {

MatrixRows MatrixRows::slice(const MatrixLayout& layout, int64_t first, int64_t count) const {
  const auto part = [&](auto all, size_t width) {
    return all.empty() ? all : all.subspan(first * width, count * width);
  };
  return {.values = part(values, layout.columns * layout.bytes_per_value()),
          .scales = part(scales, layout.groups()),
          .zeros = part(zeros, layout.groups()),
          .bias = part(bias, 1),
          .block_scales = part(block_scales, layout.scaled_blocks())};
}

void MatrixRows::copy_to(const MatrixRows& out) const {
  std::ranges::copy(values, out.values.begin());
  std::ranges::copy(scales, out.scales.begin());
  std::ranges::copy(zeros, out.zeros.begin());
  std::ranges::copy(bias, out.bias.begin());
  std::ranges::copy(block_scales, out.block_scales.begin());
}

RowBuffer::RowBuffer(const MatrixLayout& layout, int64_t count)
    : values_(count * layout.columns * layout.bytes_per_value()),
      scales_(count * layout.groups()),
      zeros_(layout.has_zero_points ? scales_.size() : 0),
      bias_(layout.has_bias ? count : 0),
      block_scales_(count * layout.scaled_blocks()) {}

}  // namespace relight
