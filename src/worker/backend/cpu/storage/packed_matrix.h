#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "common/base/tensors/matrix_source.h"
#include "worker/backend/cpu/kernels/kernels.h"
#include "worker/backend/weight_storage.h"

namespace relight::backend::cpu {

// For kBF16, kF16 and kF32.
Format float_format(DType dtype);
Format format_of(const MatrixLayout& layout);

// A matrix in the form of kernels/layout.h, in memory that it does not own: its panels, then a
// scale and a bias for each of their lanes, then a scale for each column.
class PackedMatrix {
 public:
  // A gated matrix's panels each hold some gates and the rows that they gate. A table keeps the
  // format that it came in. Every output is multiplied by `factor`.
  PackedMatrix(const MatrixLayout& layout, WeightUse use, const Kernels& kernels, float factor = 1);

  size_t bytes() const;
  void place_at(std::byte* data) { data_ = data; }
  void pack_column_scales(const MatrixSource& source) const;
  // Several threads may each pack a different one.
  void pack_panel(int64_t panel, const MatrixSource& source) const;
  // Of a table. It leaves out the bias.
  void unpack_row(int64_t row, float* out) const;

  Encoding encoding() const { return layout_.encoding; }
  Format format() const { return format_; }
  const PanelShape& shape() const { return shape_; }
  bool gated() const { return gated_; }
  int64_t rows() const { return layout_.rows; }
  int64_t columns() const { return layout_.columns; }
  const std::vector<int32_t>& input_order() const { return layout_.input_order; }
  int64_t outputs() const { return gated_ ? rows() / 2 : rows(); }
  int64_t outputs_per_panel() const { return gated_ ? kPanelWidth / 2 : kPanelWidth; }
  int64_t panels() const { return panels_; }

  std::byte* panel(int64_t panel) const { return data_ + panel * shape_.bytes; }
  // In a panel: those of the earlier blocks, and of their groups' headers.
  size_t bytes_before(int32_t block) const;
  // Null if the matrix has none.
  float* scales(int64_t panel) const { return has_scales_ ? lane_floats(panel) : nullptr; }
  float* bias(int64_t panel) const {
    return layout_.has_bias ? lane_floats(has_scales_ ? panels_ + panel : panel) : nullptr;
  }

  float* column_scales() const {
    return is_lean(format_) ? lane_floats(panels_ * lane_arrays()) : nullptr;
  }

 private:
  int lane_arrays() const { return (has_scales_ ? 1 : 0) + (layout_.has_bias ? 1 : 0); }
  float* lane_floats(int64_t index) const {
    return reinterpret_cast<float*>(panel(panels_)) + index * kPanelWidth;
  }
  std::byte* header(int64_t panel, int64_t group) const;
  std::byte* block(int64_t panel, int64_t block) const;
  uint8_t& run_scale(int64_t panel, int64_t run, int64_t lane) const;
  float pack_headers(int64_t panel, int lane, const MatrixRows& row) const;
  void pack_values(int64_t panel, int lane, const std::byte* values) const;

  MatrixLayout layout_;
  ToFixedPoint to_fixed_point_;
  Format format_;
  bool gated_;
  float factor_;
  bool has_scales_;
  int64_t panels_;
  PanelShape shape_;
  std::byte* data_ = nullptr;
};

}  // namespace relight::backend::cpu
