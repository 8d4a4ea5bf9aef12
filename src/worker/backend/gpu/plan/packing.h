#pragma once

// How a matrix lies in device memory, in one of two orders.
//
// By rows, as libraries of products read it: rows are row-major and padded with zeros to 16 bytes,
// except that 4-bit rows are made of whole steps of 128 columns. A step is four 16-byte parts: part
// p has a word for each chunk of 32 columns, holding that chunk's columns 8p to 8p + 7, the even
// ones in its low half. So a lane gets its share of a step in one load, and two codes with one
// mask.
//
// In panels, for kernels that give each row a lane: rows are padded with zeros to 32 columns and
// cut into units of 16 bytes. A panel has the first unit of each of its kPanelRows rows, then the
// second, and so on. Byte b of a word of 4-bit codes has that word's columns b and, above it, b
// + 4.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "common/base/tensors/matrix_source.h"
#include "worker/backend/gpu/views/views.h"

namespace relight::backend::gpu {

struct Packing {
  DType type = DType::kBF16;  // Of kFloat values.
  bool in_panels = false;

  int64_t rows_together() const { return in_panels ? kPanelRows : 1; }
};

// Offsets from the matrix's start, each aligned for cuBLASLt. An array that is absent has no bytes.
struct PackedLayout {
  int64_t row_bytes = 0;
  size_t scales = 0;
  size_t zeros = 0;
  size_t block_scales = 0;
  size_t bias = 0;
  size_t input_order = 0;
  size_t bytes = 0;
};

PackedLayout packed_layout(const MatrixLayout& layout, Packing packing);

Matrix view_of(const MatrixLayout& layout, Packing packing, const std::byte* start);

// All of a packed matrix from `scales` on, which is the smaller part, filled as its rows are
// packed.
using MatrixTail = std::vector<std::byte>;

MatrixTail start_tail(const MatrixLayout& layout, Packing packing);

// Writes rows [first, first + count) to `values`, and their part of `tail`. Threads may pack
// different rows at once. In panels, `first` starts one, and the last is filled with zeros.
void pack_rows(const MatrixSource& source, Packing packing, int64_t first, int64_t count,
               std::byte* values, MatrixTail& tail);

}  // namespace relight::backend::gpu
