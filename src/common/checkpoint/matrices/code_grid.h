#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "common/checkpoint/matrices/stored_matrix.h"

namespace relight::checkpoint {

// How the makers' formats lay out a [rows, columns] grid of small codes, which are weights or zero
// points. Codes fill words from the lowest bits.
enum class Packing : uint8_t {
  kBytes,        // [rows, columns], not packed.
  kNibbles,      // [rows, columns / 2]: a byte holds two neighbours in a row.
  kAlongRow,     // [rows, columns / codes a word]: a 32-bit word holds part of one row.
  kAlongColumn,  // [rows / codes a word, columns]: a word holds part of one column.
};

struct CodeGrid {
  std::span<const std::byte> bytes;
  int64_t rows = 0;
  int64_t columns = 0;
  int32_t bits = 8;
  Packing packing = Packing::kBytes;
  bool transposed = false;   // The two axes of the tensor are swapped.
  bool interleaved = false;  // AWQ: a word holds rows 0, 2, 4, 6, 1, 3, 5, 7.
  bool minus_one = false;    // GPTQ: a word with 1 in every field was subtracted from each word.
  bool is_signed = false;    // kBytes: two's complement, which is returned plus 128.

  // The shape of the tensor that holds it.
  Shape shape() const;

  // One code a byte, dense and row-major.
  void read(Range row_range, Range column_range, uint8_t* out) const;
};

}  // namespace relight::checkpoint
