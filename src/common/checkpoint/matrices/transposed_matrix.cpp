#include "common/checkpoint/matrices/transposed_matrix.h"

#include <mutex>
#include <vector>

#include "common/checkpoint/matrices/dequantize.h"
#include "common/checkpoint/matrices/float_matrix.h"

namespace relight::checkpoint {
namespace {

class Transposed final : public MatrixSource {
 public:
  // `matrix` has no order of inputs.
  Transposed(Source matrix, DType float_type)
      : matrix_(std::move(matrix)),
        layout_{.rows = matrix_->layout().columns,
                .columns = matrix_->layout().rows,
                .float_type = float_type} {}

  const MatrixLayout& layout() const override { return layout_; }

  void read(int64_t first_row, int64_t count, const MatrixRows& out) const override {
    std::call_once(was_read_, [this] { original_ = read_floats(*matrix_); });
    std::vector<float> rows(count * layout_.columns);
    for (int64_t column = 0; column < layout_.columns; ++column) {
      for (int64_t row = 0; row < count; ++row) {
        rows[row * layout_.columns + column] = original_[column * layout_.rows + first_row + row];
      }
    }
    store_floats(rows, layout_.float_type, out.values.data());
  }

 private:
  Source matrix_;
  MatrixLayout layout_;
  mutable std::once_flag was_read_;
  mutable std::vector<float> original_;
};

}  // namespace

Source transposed(Source matrix, DType float_type) {
  return std::make_unique<Transposed>(dequantized(std::move(matrix), float_type), float_type);
}

}  // namespace relight::checkpoint
