#pragma once

// The few forms to which every checkpoint layout is normalised. `checkpoint` produces them, fused,
// sharded and quantized as needed, and a back end packs them into a layout of its own.

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/base/numeric.h"
#include "common/base/tensors/stored_tensor.h"

namespace relight {

enum class Encoding : uint8_t {
  kFloat,  // Values of `float_type`.
  kFp8,    // One E4M3 byte a weight: scale * value.
  kInt8,   // One unsigned byte a weight: scale * (code - zero).
  kInt4,   // The same, with codes below 16, still one a byte.
  // One E2M1 code a byte: scale * block scale * value. A row is one group.
  kMxfp4,  // Blocks of 32, with E8M0 scales.
  kNvfp4,  // Blocks of 16, with E4M3 scales.
};

constexpr bool is_fp4(Encoding encoding) { return encoding >= Encoding::kMxfp4; }
constexpr int32_t fp4_block_size(Encoding encoding) {
  return encoding == Encoding::kNvfp4 ? 16 : 32;
}

// A weight matrix of [rows, columns] = [outputs, inputs].
struct MatrixLayout {
  int64_t rows = 0;
  int64_t columns = 0;
  Encoding encoding = Encoding::kFloat;
  DType float_type = DType::kBF16;  // For kFloat: kBF16, kF16 or kF32.

  // Consecutive columns of a row that share a scale: all of them, or a multiple of 32. The last
  // group may be short. Scales may be negative.
  int64_t group_size = 0;
  // Without zero points, the zero of kInt8 is 128 and that of kInt4 is 8.
  bool has_zero_points = false;
  bool has_bias = false;
  // Unless 0, kInt4 is lean, and has codes of this many bits, 4 or 5, with zero in the middle. A
  // row is one group, each block of 32 has a signed byte for a scale, and each column has a scale
  // too: scale * block scale * column scale * (code - zero).
  int32_t lean_bits = 0;

  // Empty, or for each column the input that it multiplies, so that a checkpoint quantized in
  // activation order has contiguous groups. -1 pads a group and multiplies zero.
  std::vector<int32_t> input_order;

  int64_t groups() const {
    return encoding == Encoding::kFloat ? 0 : (columns + group_size - 1) / group_size;
  }
  int64_t scaled_blocks() const {
    return is_fp4(encoding) || lean_bits != 0 ? ceil_div(columns, fp4_block_size(encoding)) : 0;
  }
  size_t bytes_per_value() const { return encoding == Encoding::kFloat ? size_of(float_type) : 1; }
};

// Where consecutive rows are written, each array dense and row-major.
struct MatrixRows {
  std::span<std::byte> values;      // [count, columns * bytes_per_value]
  std::span<float> scales;          // [count, groups]
  std::span<uint8_t> zeros;         // [count, groups] with zero points, else empty
  std::span<float> bias;            // [count] with a bias, else empty
  std::span<uint8_t> block_scales;  // [count, scaled_blocks]

  // Some of these rows.
  MatrixRows slice(const MatrixLayout& layout, int64_t first, int64_t count) const;
  void copy_to(const MatrixRows& out) const;
};

// Room for `count` rows.
class RowBuffer {
 public:
  RowBuffer(const MatrixLayout& layout, int64_t count);

  MatrixRows rows() { return {values_, scales_, zeros_, bias_, block_scales_}; }

 private:
  std::vector<std::byte> values_;
  std::vector<float> scales_;
  std::vector<uint8_t> zeros_;
  std::vector<float> bias_;
  std::vector<uint8_t> block_scales_;
};

// Making a source reads no weights, so a worker that only attaches pays nothing for it.
class MatrixSource {
 public:
  virtual ~MatrixSource() = default;

  virtual const MatrixLayout& layout() const = 0;

  // Safe to call from several threads at once.
  virtual void read(int64_t first_row, int64_t count, const MatrixRows& out) const = 0;
  // Only a lean matrix has them.
  virtual std::span<const float> column_scales() const { return {}; }
};

}  // namespace relight
