#include "common/checkpoint/matrices/quantized_matrix.h"

#include <algorithm>
#include <numeric>

#include "common/base/numeric.h"
#include "common/checkpoint/resident_pages.h"

namespace relight::checkpoint {
namespace {

constexpr int64_t kGroupUnit = 32;

// How a window's columns become the equal, consecutive groups that back ends take.
struct Regrouping {
  int64_t group_size = 0;
  std::vector<int32_t> stored_group;  // For each new group.
  std::vector<int32_t> input_order;   // Empty if the columns stay as they are.
  Range stored_blocks;                // Of FP4.
};

// Sorts the columns by group, and pads each group to whole units.
Regrouping gather_groups(const QuantizedTensors& tensors, const Window& window) {
  const int64_t stored_size = tensors.scales.columns_per_scale;
  const Range columns = window.columns;
  const auto group_of = [&](int64_t column) {
    return tensors.group_of_column.empty() ? column / stored_size : tensors.group_of_column[column];
  };
  const bool whole_groups =
      columns.size() == tensors.codes.columns && stored_size % kGroupUnit == 0;
  Regrouping plan{.group_size = whole_groups ? stored_size : kGroupUnit};

  std::vector<int64_t> sizes(tensors.scales.groups);
  for (int64_t column = columns.begin; column < columns.end; ++column) ++sizes[group_of(column)];
  std::vector<int64_t> next_place(sizes.size());
  for (int32_t group = 0; group < sizes.size(); ++group) {
    next_place[group] = std::ssize(plan.stored_group) * plan.group_size;
    plan.stored_group.insert(plan.stored_group.end(), ceil_div(sizes[group], plan.group_size),
                             group);
  }
  plan.stored_group.resize(
      std::max(std::ssize(plan.stored_group), ceil_div(window.least_columns, plan.group_size)));
  plan.input_order.assign(plan.stored_group.size() * plan.group_size, -1);
  for (int64_t column = columns.begin; column < columns.end; ++column) {
    plan.input_order[next_place[group_of(column)]++] = static_cast<int32_t>(column - columns.begin);
  }
  return plan;
}

// FP4 keeps its blocks, so one that the window cuts is padded.
Regrouping keep_blocks(const QuantizedTensors& tensors, const Window& window) {
  const int64_t size = fp4_block_size(tensors.encoding);
  const Range columns = window.columns;
  Regrouping plan{.group_size = columns.size(),
                  .stored_group = {0},
                  .stored_blocks = {columns.begin / size, ceil_div(columns.end, size)}};
  if (const int64_t padding = columns.begin % size; padding != 0) {
    plan.group_size += padding;
    plan.input_order.assign(plan.group_size, -1);
    std::iota(plan.input_order.begin() + padding, plan.input_order.end(), 0);
  }
  return plan;
}

Regrouping regroup(const QuantizedTensors& tensors, const Window& window) {
  if (is_fp4(tensors.encoding)) return keep_blocks(tensors, window);
  if (!tensors.group_of_column.empty() || window.least_columns > 0) {
    return gather_groups(tensors, window);
  }
  const int64_t stored_size = tensors.scales.columns_per_scale;
  const Range columns = window.columns;
  const auto first_group = static_cast<int32_t>(columns.begin / stored_size);
  if (first_group == (columns.end - 1) / stored_size) return {columns.size(), {first_group}};

  // A window that starts inside a group needs smaller groups, which repeat its scales.
  Regrouping plan{.group_size = std::gcd(stored_size, columns.begin)};
  if (plan.group_size % kGroupUnit != 0) return gather_groups(tensors, window);
  for (int64_t column = columns.begin; column < columns.end; column += plan.group_size) {
    plan.stored_group.push_back(static_cast<int32_t>(column / stored_size));
  }
  return plan;
}

class QuantizedMatrix final : public MatrixSource {
 public:
  QuantizedMatrix(QuantizedTensors tensors, const Window& window)
      : tensors_(std::move(tensors)),
        window_(window),
        code_pages_(tensors_.codes.bytes),
        scale_pages_(tensors_.scales.tensor.bytes),
        zero_pages_(tensors_.zeros.value_or(CodeGrid()).bytes),
        block_scale_pages_(tensors_.block_scales.value_or(CodeGrid()).bytes) {
    Regrouping plan = regroup(tensors_, window);
    layout_ = {
        .rows = window.rows.size(),
        .columns = plan.input_order.empty() ? window.columns.size() : std::ssize(plan.input_order),
        .encoding = tensors_.encoding,
        .group_size = plan.group_size,
        .has_zero_points = tensors_.zeros.has_value(),
        .input_order = std::move(plan.input_order)};
    stored_group_ = std::move(plan.stored_group);
    stored_blocks_ = plan.stored_blocks;
  }

  const MatrixLayout& layout() const override { return layout_; }

  void read(int64_t first_row, int64_t count, const MatrixRows& out) const override {
    const Range rows = Range{first_row, first_row + count}.shifted(window_.rows.begin);
    read_codes(rows, reinterpret_cast<uint8_t*>(out.values.data()));
    read_scales(rows, out.scales.data());
    if (tensors_.zeros) read_zeros(rows, out.zeros.data());
    if (tensors_.block_scales) {
      tensors_.block_scales->read(rows, stored_blocks_, out.block_scales.data());
      block_scale_pages_.note_scattered_read();
    }
  }

 private:
  void read_codes(Range rows, uint8_t* out) const {
    const CodeGrid& codes = tensors_.codes;
    if (layout_.input_order.empty()) {
      codes.read(rows, window_.columns, out);
    } else {
      read_gathered(codes, rows, window_.columns, layout_.input_order, out);
    }
    if (codes.transposed) {
      code_pages_.note_scattered_read();
    } else {
      code_pages_.note_read(codes.bytes.size() / codes.rows * rows.size());
    }
  }

  void read_scales(Range rows, float* out) const {
    const ScaleGrid& grid = tensors_.scales;
    if (grid.tensor.bytes.empty()) return std::fill(out, out + rows.size(), 1.0F);
    const int64_t height = ceil_div(tensors_.codes.rows, grid.rows_per_scale);
    const size_t bytes = size_of(grid.tensor.dtype);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t block = row / grid.rows_per_scale;
      for (const int64_t group : stored_group_) {
        const int64_t cell = grid.transposed ? group * height + block : block * grid.groups + group;
        to_floats(grid.tensor.dtype, grid.tensor.bytes.data() + cell * bytes, {out, 1});
        if (grid.divides) *out = 1 / *out;
        ++out;
      }
    }
    scale_pages_.note_scattered_read();
  }

  void read_zeros(Range rows, uint8_t* out) const {
    read_gathered(*tensors_.zeros, rows, {0, tensors_.scales.groups}, stored_group_, out);
    zero_pages_.note_scattered_read();
  }

  // Each row's codes at the places that `order` lists, and 0 for -1.
  static void read_gathered(const CodeGrid& grid, Range rows, Range columns,
                            std::span<const int32_t> order, uint8_t* out) {
    std::vector<uint8_t> stored(rows.size() * columns.size());
    grid.read(rows, columns, stored.data());
    for (int64_t row = 0; row < rows.size(); ++row) {
      const uint8_t* line = stored.data() + row * columns.size();
      for (const int32_t place : order) *out++ = place < 0 ? 0 : line[place];
    }
  }

  QuantizedTensors tensors_;
  Window window_;
  MatrixLayout layout_;
  std::vector<int32_t> stored_group_;
  Range stored_blocks_;
  ResidentPages code_pages_;
  ResidentPages scale_pages_;
  ResidentPages zero_pages_;
  ResidentPages block_scale_pages_;
};

}  // namespace

Source quantized_matrix(QuantizedTensors tensors, const Window& window) {
  return std::make_unique<QuantizedMatrix>(std::move(tensors), window);
}

}  // namespace relight::checkpoint
