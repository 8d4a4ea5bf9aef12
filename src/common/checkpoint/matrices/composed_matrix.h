#pragma once

// Sources that are made of others.

#include <cstdint>
#include <vector>

#include "common/checkpoint/matrices/stored_matrix.h"

namespace relight::checkpoint {

// Whether two matrices can be rows of one.
bool stored_alike(const MatrixLayout& a, const MatrixLayout& b);

// The rows of each part in turn. All must be stored alike.
Source fused(std::vector<Source> parts);

struct RowOfPart {
  int32_t part = 0;
  int32_t row = 0;
};

// These rows in turn. All parts must be stored alike.
Source gathered(std::vector<Source> parts, std::vector<RowOfPart> rows);

// Some rows of the matrix in which each run of `period` rows has its even ones before its odd ones.
Source deinterleaved(Source matrix, int64_t period, Range rows);

// Row r gets element `first + r` of `bias`.
Source with_bias(Source matrix, StoredTensor bias, int64_t first);

// An unquantized matrix with the first values of `addend` added to each row.
Source with_row_added(Source matrix, StoredTensor addend);

}  // namespace relight::checkpoint
