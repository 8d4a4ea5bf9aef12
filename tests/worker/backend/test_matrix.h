#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "common/base/tensors/matrix_source.h"
#include "tests/worker/backend/reference.h"

namespace relight::backend::test {

using reference::Row;
using reference::Table;

class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  int32_t below(int32_t limit);
  float between(float low, float high);
  // Of mean 0 and deviation `spread`, and exact in both 16-bit formats.
  Row row(int64_t size, float spread = 1);
  Table table(int64_t rows, int64_t columns, float spread = 1);

 private:
  uint64_t state_;
};

// How a matrix is stored.
struct Form {
  std::string name = "float";
  Encoding encoding = Encoding::kFloat;
  int64_t group_size = 0;  // 0 is a whole row.
  bool has_zero_points = false;
  bool is_reordered = false;
  int32_t lean_bits = 0;

  // Whether a back end may round its inputs to integers.
  bool is_integer() const { return encoding >= Encoding::kInt8; }
};

// One of each kind that checkpoints are normalised to.
std::vector<Form> forms();

// A matrix in memory, beside the plain numbers that it stands for.
class TestMatrix final : public MatrixSource {
 public:
  // Of `values`, which `dtype` must hold exactly.
  TestMatrix(const Table& values, DType dtype, const Row& bias = {});
  // Random, and scaled so that outputs are about as large as inputs.
  TestMatrix(Random& random, int64_t rows, int64_t inputs, DType dtype, const Form& form = {},
             bool has_bias = false);

  const reference::Matrix& plain() const { return plain_; }
  int reads() const { return reads_; }

  const MatrixLayout& layout() const override { return layout_; }
  void read(int64_t first_row, int64_t count, const MatrixRows& out) const override;
  std::span<const float> column_scales() const override { return column_scales_; }

 private:
  void store_floats(const Table& values);
  void store_quantized_row(Random& random, int64_t inputs);
  void store_fp4_row(Random& random, int64_t inputs);
  void store_lean_row(Random& random);

  MatrixLayout layout_;
  std::vector<uint8_t> values_;
  Row scales_;
  Row column_scales_;
  std::vector<uint8_t> zeros_;
  std::vector<uint8_t> block_scales_;
  reference::Matrix plain_;
  mutable std::atomic<int> reads_ = 0;
};

}  // namespace relight::backend::test
