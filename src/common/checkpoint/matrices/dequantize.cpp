#include "common/checkpoint/matrices/dequantize.h"

#include <algorithm>
#include <functional>

#include "common/base/tensors/small_floats.h"
#include "common/checkpoint/matrices/float_matrix.h"

namespace relight::checkpoint {
namespace {

int64_t count_inputs(const MatrixLayout& layout) {
  return layout.columns - std::ranges::count(layout.input_order, -1);
}

float unscaled_value(const MatrixLayout& layout, const MatrixRows& row, int64_t column) {
  const auto code = std::to_integer<uint8_t>(row.values[column]);
  if (is_fp4(layout.encoding)) {
    const uint8_t scale = row.block_scales[column / fp4_block_size(layout.encoding)];
    return fp4_to_float(code) *
           (layout.encoding == Encoding::kMxfp4 ? e8m0_to_float(scale) : fp8_to_float(scale));
  }
  if (layout.encoding == Encoding::kFp8) return fp8_to_float(code);
  if (layout.lean_bits != 0) {
    const auto scale =
        static_cast<int8_t>(row.block_scales[column / fp4_block_size(layout.encoding)]);
    return scale * (code - (1 << (layout.lean_bits - 1)));
  }
  const int middle = layout.encoding == Encoding::kInt4 ? 8 : 128;
  return code - (layout.has_zero_points ? row.zeros[column / layout.group_size] : middle);
}

void dequantize_row(const MatrixLayout& layout, const MatrixRows& row, std::span<float> out) {
  if (layout.encoding == Encoding::kFloat) {
    return to_floats(layout.float_type, row.values.data(), out);
  }
  for (int64_t column = 0; column < layout.columns; ++column) {
    const int64_t input = layout.input_order.empty() ? column : layout.input_order[column];
    if (input < 0) continue;
    out[input] = row.scales[column / layout.group_size] * unscaled_value(layout, row, column);
  }
}

// `bias` may be empty.
std::vector<float> read_floats_and_bias(const MatrixSource& source, int64_t first_row,
                                        int64_t count, std::span<float> bias) {
  const MatrixLayout& layout = source.layout();
  RowBuffer buffer(layout, count);
  MatrixRows rows = buffer.rows();
  if (!bias.empty()) rows.bias = bias;
  source.read(first_row, count, rows);
  const int64_t inputs = count_inputs(layout);
  std::vector<float> floats(count * inputs);
  for (int64_t i = 0; i < count; ++i) {
    const std::span row = std::span(floats).subspan(i * inputs, inputs);
    dequantize_row(layout, rows.slice(layout, i, 1), row);
    if (layout.lean_bits != 0)
      std::ranges::transform(row, source.column_scales(), row.begin(), std::multiplies());
  }
  return floats;
}

class Dequantized final : public MatrixSource {
 public:
  Dequantized(Source matrix, DType float_type)
      : matrix_(std::move(matrix)),
        layout_{.rows = matrix_->layout().rows,
                .columns = count_inputs(matrix_->layout()),
                .float_type = float_type,
                .has_bias = matrix_->layout().has_bias} {}

  const MatrixLayout& layout() const override { return layout_; }

  void read(int64_t first_row, int64_t count, const MatrixRows& out) const override {
    store_floats(read_floats_and_bias(*matrix_, first_row, count, out.bias), layout_.float_type,
                 out.values.data());
  }

 private:
  Source matrix_;
  MatrixLayout layout_;
};

}  // namespace

std::vector<float> read_floats(const MatrixSource& source, int64_t first_row, int64_t count) {
  return read_floats_and_bias(source, first_row, count, {});
}

bool have_equal_values(const MatrixSource& a, const MatrixSource& b) {
  constexpr int64_t kRowsAtOnce = 64;
  const int64_t rows = a.layout().rows;
  for (int64_t first = 0; first < rows; first += kRowsAtOnce) {
    const int64_t count = std::min(kRowsAtOnce, rows - first);
    if (read_floats(a, first, count) != read_floats(b, first, count)) return false;
  }
  return true;
}

Source dequantized(Source matrix, DType float_type) {
  const MatrixLayout& layout = matrix->layout();
  if (layout.encoding == Encoding::kFloat && layout.float_type == float_type) return matrix;
  return std::make_unique<Dequantized>(std::move(matrix), float_type);
}

}  // namespace relight::checkpoint
