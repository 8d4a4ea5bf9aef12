#include "common/checkpoint/matrices/float_matrix.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "common/base/tensors/small_floats.h"
#include "common/checkpoint/resident_pages.h"

namespace relight::checkpoint {
namespace {

template <uint16_t (*kNarrow)(float)>
void store_narrowed(std::span<const float> values, std::byte* out) {
  for (const float value : values) {
    const uint16_t bits = kNarrow(value);
    std::memcpy(out, &bits, sizeof bits);
    out += sizeof bits;
  }
}

class FloatMatrix final : public MatrixSource {
 public:
  FloatMatrix(const StoredTensor& tensor, bool transposed, const Window& window, DType float_type)
      : layout_{
            .rows = window.rows.size(), .columns = window.columns.size(), .float_type = float_type},
        tensor_(tensor),
        transposed_(transposed),
        window_(window),
        pages_(tensor.bytes) {}

  const MatrixLayout& layout() const override { return layout_; }

  void read(int64_t first_row, int64_t count, const MatrixRows& out) const override {
    const Range rows = Range{first_row, first_row + count}.shifted(window_.rows.begin);
    if (transposed_) {
      read_columns(rows, out.values.data());
      pages_.note_scattered_read();
    } else {
      read_rows(rows, out.values.data());
      pages_.note_read(count * tensor_.shape[1] * size_of(tensor_.dtype));
    }
  }

 private:
  const std::byte* at(int64_t major, int64_t minor) const {
    return tensor_.bytes.data() + (major * tensor_.shape[1] + minor) * size_of(tensor_.dtype);
  }
  size_t row_bytes() const { return layout_.columns * layout_.bytes_per_value(); }

  void read_rows(Range rows, std::byte* out) const {
    const bool converts = tensor_.dtype != layout_.float_type;
    std::vector<float> floats(converts ? layout_.columns : 0);
    for (int64_t row = rows.begin; row < rows.end; ++row, out += row_bytes()) {
      const std::byte* stored = at(row, window_.columns.begin);
      if (converts) {
        to_floats(tensor_.dtype, stored, floats);
        store_floats(floats, layout_.float_type, out);
      } else {
        std::memcpy(out, stored, row_bytes());
      }
    }
  }

  // In bands, so that each cache line of the tensor is fetched once.
  void read_columns(Range rows, std::byte* out) const {
    constexpr int64_t kBand = 16;
    std::vector<float> band(kBand * layout_.columns);
    std::vector<float> column;
    for (int64_t first = rows.begin; first < rows.end; first += kBand) {
      column.resize(std::min(kBand, rows.end - first));
      for (int64_t k = 0; k < layout_.columns; ++k) {
        to_floats(tensor_.dtype, at(window_.columns.begin + k, first), column);
        for (size_t i = 0; i < column.size(); ++i) band[i * layout_.columns + k] = column[i];
      }
      store_floats(std::span(band).first(column.size() * layout_.columns), layout_.float_type, out);
      out += column.size() * row_bytes();
    }
  }

  MatrixLayout layout_;
  StoredTensor tensor_;
  bool transposed_;
  Window window_;
  ResidentPages pages_;
};

}  // namespace

Source float_matrix(const StoredTensor& tensor, bool transposed, const Window& window,
                    DType float_type) {
  return std::make_unique<FloatMatrix>(tensor, transposed, window, float_type);
}

void store_floats(std::span<const float> values, DType dtype, std::byte* out) {
  if (dtype == DType::kBF16) {
    store_narrowed<float_to_bf16>(values, out);
  } else if (dtype == DType::kF16) {
    store_narrowed<float_to_f16>(values, out);
  } else {
    std::memcpy(out, values.data(), values.size_bytes());
  }
}

}  // namespace relight::checkpoint
