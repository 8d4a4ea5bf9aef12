#include "worker/backend/gpu/plan/packing.h"

#include <algorithm>
#include <cstring>

#include "common/base/numeric.h"
#include "common/base/tensors/small_floats.h"

namespace relight::backend::gpu {
namespace {

constexpr size_t kAlignment = 256;
constexpr int64_t kUnitBytes = 16;

bool has_nibbles(const MatrixLayout& layout) {
  return layout.encoding == Encoding::kInt4 || is_fp4(layout.encoding);
}

int64_t row_bytes(const MatrixLayout& layout, Packing packing) {
  const int64_t columns = packing.in_panels ? round_up(layout.columns, 32) : layout.columns;
  if (has_nibbles(layout))
    return (packing.in_panels ? columns : round_up(columns, kStepColumns)) / 2;
  return round_up(columns * (layout.encoding == Encoding::kFloat ? size_of(packing.type) : 1),
                  kUnitBytes);
}

void pack_nibbles_by_word(const std::byte* codes, int64_t columns, std::byte* out) {
  for (int64_t column = 0; column < columns; ++column) {
    out[column / 8 * 4 + column % 4] |= codes[column] << (column & 4);
  }
}

void pack_nibbles(const std::byte* codes, int64_t columns, std::byte* out) {
  for (int64_t column = 0; column < columns; ++column) {
    const int64_t word = column / kStepColumns * 16 + column % 32 / kRun * 4 + column / 32 % 4;
    const int64_t nibble = column % kRun / 2 + column % 2 * 4;
    out[word * 4 + nibble / 2] |= codes[column] << (nibble % 2 * 4);
  }
}

void pack_row(const MatrixLayout& layout, Packing packing, const std::byte* row, std::byte* out) {
  if (has_nibbles(layout)) {
    return (packing.in_panels ? pack_nibbles_by_word : pack_nibbles)(row, layout.columns, out);
  }
  if (layout.encoding != Encoding::kFloat || layout.float_type == packing.type) {
    std::memcpy(out, row, layout.columns * layout.bytes_per_value());
    return;
  }
  if (packing.type == DType::kF32) {
    return to_floats(layout.float_type, row,
                     std::span(reinterpret_cast<float*>(out), layout.columns));
  }
  std::vector<float> floats(layout.columns);
  to_floats(layout.float_type, row, floats);
  std::ranges::transform(floats, reinterpret_cast<uint16_t*>(out),
                         packing.type == DType::kBF16 ? float_to_bf16 : float_to_f16);
}

// From row after row to one panel.
void interleave(std::span<std::byte> panel) {
  const std::vector<std::byte> rows(panel.begin(), panel.end());
  const size_t units = panel.size() / kPanelRows / kUnitBytes;
  for (size_t i = 0; i < units * kPanelRows; ++i) {
    std::memcpy(&panel[i * kUnitBytes],
                &rows[(i % kPanelRows * units + i / kPanelRows) * kUnitBytes], kUnitBytes);
  }
}

// From [count, groups] to its place in [groups, rows].
template <typename T>
void transpose(std::span<T> values, size_t groups, int64_t rows, int64_t first, std::byte* out) {
  for (size_t i = 0; i < values.size(); ++i) {
    reinterpret_cast<T*>(out)[i % groups * rows + first + i / groups] = values[i];
  }
}

}  // namespace

PackedLayout packed_layout(const MatrixLayout& layout, Packing packing) {
  size_t end = 0;
  const auto after = [&](size_t bytes) { return end += round_up(bytes, kAlignment); };
  const size_t groups = layout.groups() * layout.rows;
  return {
      .row_bytes = row_bytes(layout, packing),
      .scales = after(round_up(layout.rows, packing.rows_together()) * row_bytes(layout, packing)),
      .zeros = after(groups * sizeof(float)),
      .block_scales = after(layout.has_zero_points ? groups : 0),
      .bias = after(layout.scaled_blocks() * layout.rows),
      .input_order = after(layout.has_bias ? layout.rows * sizeof(float) : 0),
      .bytes = after(layout.input_order.size() * sizeof(int32_t))};
}

Matrix view_of(const MatrixLayout& layout, Packing packing, const std::byte* start) {
  const PackedLayout packed = packed_layout(layout, packing);
  const auto at = [&](size_t first, size_t end) { return first < end ? start + first : nullptr; };
  return {.values = start,
          .scales = reinterpret_cast<const float*>(at(packed.scales, packed.zeros)),
          .zeros = reinterpret_cast<const uint8_t*>(at(packed.zeros, packed.block_scales)),
          .block_scales = reinterpret_cast<const uint8_t*>(at(packed.block_scales, packed.bias)),
          .bias = reinterpret_cast<const float*>(at(packed.bias, packed.input_order)),
          .input_order = reinterpret_cast<const int32_t*>(at(packed.input_order, packed.bytes)),
          .row_bytes = packed.row_bytes,
          .rows = static_cast<int32_t>(layout.rows),
          .columns = static_cast<int32_t>(layout.columns),
          .group_size = static_cast<int32_t>(layout.group_size),
          .encoding = layout.encoding,
          .type = packing.type};
}

MatrixTail start_tail(const MatrixLayout& layout, Packing packing) {
  const PackedLayout packed = packed_layout(layout, packing);
  MatrixTail tail(packed.bytes - packed.scales);
  std::ranges::copy(std::as_bytes(std::span(layout.input_order)),
                    tail.data() + (packed.input_order - packed.scales));
  return tail;
}

void pack_rows(const MatrixSource& source, Packing packing, int64_t first, int64_t count,
               std::byte* values, MatrixTail& tail) {
  const MatrixLayout& layout = source.layout();
  const PackedLayout packed = packed_layout(layout, packing);
  const auto in_tail = [&](size_t offset) { return tail.data() + (offset - packed.scales); };
  RowBuffer buffer(layout, count);
  MatrixRows read = buffer.rows();
  if (layout.has_bias) {
    read.bias = std::span(reinterpret_cast<float*>(in_tail(packed.bias)) + first, count);
  }
  source.read(first, count, read);

  std::memset(values, 0, round_up(count, packing.rows_together()) * packed.row_bytes);
  for (int64_t row = 0; row < count; ++row) {
    pack_row(layout, packing, read.slice(layout, row, 1).values.data(),
             values + row * packed.row_bytes);
  }
  for (int64_t row = 0; packing.in_panels && row < count; row += kPanelRows) {
    interleave(std::span(values + row * packed.row_bytes, kPanelRows * packed.row_bytes));
  }
  transpose(read.scales, layout.groups(), layout.rows, first, in_tail(packed.scales));
  transpose(read.zeros, layout.groups(), layout.rows, first, in_tail(packed.zeros));
  transpose(read.block_scales, layout.scaled_blocks(), layout.rows, first,
            in_tail(packed.block_scales));
}

}  // namespace relight::backend::gpu
