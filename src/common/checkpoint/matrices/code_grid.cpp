#include "common/checkpoint/matrices/code_grid.h"

#include <algorithm>
#include <cstring>

#include "common/base/numeric.h"

namespace relight::checkpoint {
namespace {

// Calls `visit(i, j, index of that cell)` for a block of the tensor's cells, in stored order.
template <typename Visit>
void for_each_cell(const CodeGrid& grid, Range is, Range js, Visit visit) {
  const int64_t stride = grid.shape()[1];
  if (grid.transposed) {
    for (int64_t j = js.begin; j < js.end; ++j) {
      for (int64_t i = is.begin; i < is.end; ++i) visit(i, j, j * stride + i);
    }
  } else {
    for (int64_t i = is.begin; i < is.end; ++i) {
      for (int64_t j = js.begin; j < js.end; ++j) visit(i, j, i * stride + j);
    }
  }
}

void read_bytes(const CodeGrid& grid, Range rows, Range columns, uint8_t* out) {
  const std::byte* bytes = grid.bytes.data();
  const int64_t width = columns.size();
  if (!grid.transposed && !grid.is_signed) {
    for (int64_t row = rows.begin; row < rows.end; ++row, out += width) {
      std::memcpy(out, bytes + row * grid.columns + columns.begin, width);
    }
    return;
  }
  const uint8_t flip = grid.is_signed ? 0x80 : 0;
  for_each_cell(grid, rows, columns, [=](int64_t row, int64_t column, int64_t cell) {
    out[(row - rows.begin) * width + column - columns.begin] =
        std::to_integer<uint8_t>(bytes[cell]) ^ flip;
  });
}

void read_nibbles(const CodeGrid& grid, Range rows, Range columns, uint8_t* out) {
  const Shape shape = grid.shape();
  const int64_t row_step = grid.transposed ? 1 : shape[1];
  const int64_t pair_step = grid.transposed ? shape[1] : 1;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const auto* line = reinterpret_cast<const uint8_t*>(grid.bytes.data()) + row * row_step;
    if (columns.begin % 2 != 0) *out++ = line[columns.begin / 2 * pair_step] >> 4;
    for (int64_t pair = ceil_div(columns.begin, 2); pair < columns.end / 2; ++pair, out += 2) {
      const unsigned both = line[pair * pair_step];
      const uint16_t spread = (both | both << 4) & 0x0f0f;
      std::memcpy(out, &spread, sizeof spread);
    }
    if (columns.end % 2 != 0) *out++ = line[columns.end / 2 * pair_step] & 15;
  }
}

template <int kBits>
void read_words(const CodeGrid& grid, Range rows, Range columns, uint8_t* out) {
  constexpr int64_t kCodes = 32 / kBits;
  constexpr uint32_t kMask = (1U << kBits) - 1;
  const std::byte* bytes = grid.bytes.data();
  const uint32_t ones = grid.minus_one ? ~0U / kMask : 0;
  const bool interleaved = grid.interleaved;
  const int64_t width = columns.size();

  // Spreads the codes that fall in `wanted` from the word numbered `index` along the packed axis.
  const auto unpack = [=](int64_t cell, int64_t index, Range wanted, uint8_t* line, int64_t step) {
    uint32_t word = 0;
    std::memcpy(&word, bytes + cell * sizeof word, sizeof word);
    word += ones;
    const int64_t first = index * kCodes;
    const int64_t end = std::min(wanted.end - first, kCodes);
    for (int64_t i = std::max<int64_t>(wanted.begin - first, 0); i < end; ++i) {
      const int64_t field = interleaved ? i / 2 + i % 2 * 4 : i;
      line[(first + i - wanted.begin) * step] = (word >> (field * kBits)) & kMask;
    }
  };
  const auto words = [](Range codes) {
    return Range{codes.begin / kCodes, ceil_div(codes.end, kCodes)};
  };
  if (grid.packing == Packing::kAlongRow) {
    for_each_cell(grid, rows, words(columns), [=](int64_t row, int64_t index, int64_t cell) {
      unpack(cell, index, columns, out + (row - rows.begin) * width, 1);
    });
  } else {
    for_each_cell(grid, words(rows), columns, [=](int64_t index, int64_t column, int64_t cell) {
      unpack(cell, index, rows, out + (column - columns.begin), width);
    });
  }
}

}  // namespace

Shape CodeGrid::shape() const {
  const int64_t codes = packing == Packing::kNibbles ? 2 : 32 / bits;
  const bool along_row = packing == Packing::kAlongRow || packing == Packing::kNibbles;
  const int64_t down = packing == Packing::kAlongColumn ? ceil_div(rows, codes) : rows;
  const int64_t across = along_row ? ceil_div(columns, codes) : columns;
  return transposed ? Shape{across, down} : Shape{down, across};
}

void CodeGrid::read(Range row_range, Range column_range, uint8_t* out) const {
  if (packing == Packing::kBytes) {
    read_bytes(*this, row_range, column_range, out);
  } else if (packing == Packing::kNibbles) {
    read_nibbles(*this, row_range, column_range, out);
  } else if (bits == 4) {
    read_words<4>(*this, row_range, column_range, out);
  } else {
    read_words<8>(*this, row_range, column_range, out);
  }
}

}  // namespace relight::checkpoint
