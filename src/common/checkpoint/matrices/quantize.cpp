#include "common/checkpoint/matrices/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <functional>
#include <mutex>
#include <numeric>
#include <vector>

#include "common/base/check.h"
#include "common/base/numeric.h"
#include "common/base/tensors/small_floats.h"
#include "common/checkpoint/matrices/dequantize.h"

namespace relight::checkpoint {
namespace {

// Four lanes, which every target has, keep the codes the same on all machines.
using Floats = float __attribute__((vector_size(16)));
constexpr int kLanes = 4;
constexpr int kGroupSize = 32;
using Group = std::array<Floats, kGroupSize / kLanes>;

struct CodeRange {
  float lowest = 0;
  float highest = 0;
};
constexpr CodeRange kInt4{-8, 7};
constexpr CodeRange kInt8{-128, 127};

Floats splat(float value) { return Floats{value, value, value, value}; }
Floats smaller(Floats a, Floats b) { return a < b ? a : b; }
Floats larger(Floats a, Floats b) { return a > b ? a : b; }
float sum(Floats lanes) { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }

Floats nearest_codes(Floats values, float inverse_scale, CodeRange range) {
  constexpr float kDropsFraction = 0x1.8p23F;
  const Floats clamped =
      smaller(larger(values * inverse_scale, splat(range.lowest)), splat(range.highest));
  return (clamped + kDropsFraction) - kDropsFraction;
}

// The value furthest from zero.
float extreme_of(const Group& group) {
  Floats low = group[0];
  Floats high = group[0];
  for (const Floats values : group) {
    low = smaller(low, values);
    high = larger(high, values);
  }
  const float lowest = std::min({low[0], low[1], low[2], low[3]});
  const float highest = std::max({high[0], high[1], high[2], high[3]});
  return highest > -lowest ? highest : lowest;
}

// Tries putting the extreme value at several places near the lowest code, fits a scale to each
// set of codes by least squares, and keeps the one that leaves the least error.
float search_scale(const Group& group, CodeRange range) {
  const float extreme = extreme_of(group);
  if (extreme == 0) return 0;
  float best_scale = extreme / range.lowest;
  float best_gain = 0;
  for (const float shift : {1.0F, 0.6F, 0.3F, 0.0F, -0.3F, -0.6F, -1.0F}) {
    const float inverse_scale = (range.lowest + shift) / extreme;
    Floats products{};
    Floats squares{};
    for (const Floats values : group) {
      const Floats codes = nearest_codes(values, inverse_scale, range);
      products += codes * values;
      squares += codes * codes;
    }
    const float scale = sum(products) / sum(squares);
    const float gain = scale * sum(products);
    best_scale = gain > best_gain ? scale : best_scale;
    best_gain = std::max(best_gain, gain);
  }
  return best_scale;
}

Group group_at(std::span<const float> row, size_t first) {
  Group group;
  std::memcpy(group.data(), row.data() + first, sizeof group);
  return group;
}

void round_group(const Group& group, float scale, CodeRange range, uint8_t* codes) {
  const float inverse_scale = scale == 0 ? 0 : 1 / scale;
  Group shifted;
  for (size_t i = 0; i < group.size(); ++i) {
    shifted[i] = nearest_codes(group[i], inverse_scale, range) - range.lowest;
  }
  const auto flat = std::bit_cast<std::array<float, kGroupSize>>(shifted);
  for (int i = 0; i < kGroupSize; ++i) codes[i] = static_cast<uint8_t>(flat[i]);
}

// `row` and `codes` are padded to whole groups.
void quantize_integers(std::span<const float> row, Encoding encoding, uint8_t* codes,
                       float* scales) {
  for (size_t first = 0; first < row.size(); first += kGroupSize) {
    const Group group = group_at(row, first);
    const CodeRange range = encoding == Encoding::kInt4 ? kInt4 : kInt8;
    const float ideal =
        encoding == Encoding::kInt4 ? search_scale(group, range) : extreme_of(group) / range.lowest;
    *scales = f16_to_float(float_to_f16(ideal));
    round_group(group, *scales++, range, codes + first);
  }
}

// Returns the row's scale, of which each group's is a whole multiple.
float quantize_lean(std::span<const float> row, int bits, uint8_t* codes, uint8_t* multiples) {
  const auto half = static_cast<float>(1 << (bits - 1));
  const CodeRange range{-half, half - 1};
  std::vector<float> ideals;
  float largest = 1e-30F;
  for (size_t first = 0; first < row.size(); first += kGroupSize) {
    largest = std::max(largest,
                       std::fabs(ideals.emplace_back(search_scale(group_at(row, first), range))));
  }
  const float unit = largest / kInt8.highest;
  for (size_t i = 0; i < ideals.size(); ++i) {
    // Too small a scale clips, which costs more than too coarse a one.
    const float magnitude =
        nearest_codes(splat(std::fabs(ideals[i]) + unit / 4), 1 / unit, kInt8)[0];
    const float multiple = std::copysign(std::max(magnitude, 1.0F), ideals[i]);
    multiples[i] = static_cast<int8_t>(multiple);
    round_group(group_at(row, i * kGroupSize), multiple * unit, range, codes + i * kGroupSize);
  }
  return unit;
}

// The root mean square of each column, as a share of its rows', in a sample from `first_row` on.
//
// Training makes small the weights of an input that is large, and that input magnifies their
// errors. Dividing each column by this gives those weights as many digits as their neighbours.
std::vector<float> measure_columns(const MatrixSource& matrix, int64_t first_row) {
  constexpr int64_t kRunRows = 32;
  constexpr float kMostRatio = 8;
  const MatrixLayout& layout = matrix.layout();
  const int64_t count = layout.rows - first_row;
  const int64_t runs =
      std::min(std::clamp<int64_t>(count / (4 * kRunRows), 8, 32), count / kRunRows);
  std::vector<float> sums(layout.columns);
  int counted = 0;
  for (int64_t run = 0; run < runs; ++run) {
    const std::vector<float> rows = read_floats(matrix, first_row + run * count / runs, kRunRows);
    for (const float* row = rows.data(); row < rows.data() + rows.size(); row += layout.columns) {
      const float squares = std::transform_reduce(row, row + layout.columns, row, 0.0F);
      if (!(squares > 1e-30F)) continue;
      const float factor = layout.columns / squares;
      for (int64_t i = 0; i < layout.columns; ++i) sums[i] += row[i] * row[i] * factor;
      ++counted;
    }
  }
  for (float& sum : sums) {
    sum = counted == 0 ? 1 : std::clamp(std::sqrt(sum / counted), 1 / kMostRatio, kMostRatio);
  }
  return sums;
}

void quantize_fp8(std::span<const float> row, uint8_t* codes, float* scale) {
  Floats largest{};
  for (size_t first = 0; first < row.size(); first += kLanes) {
    Floats values;
    std::memcpy(&values, row.data() + first, sizeof values);
    largest = larger(largest, larger(values, -values));
  }
  *scale = std::max({largest[0], largest[1], largest[2], largest[3], 1e-20F}) / kFp8Max;
  const float inverse_scale = 1 / *scale;
  for (const float value : row) *codes++ = float_to_fp8(value * inverse_scale);
}

class QuantizedAtLoad final : public MatrixSource {
 public:
  QuantizedAtLoad(Source matrix, Encoding encoding, LeanCodes lean)
      : matrix_(std::move(matrix)),
        layout_(matrix_->layout()),
        first_measured_row_(lean.first_measured_row) {
    RELIGHT_CHECK(layout_.encoding == Encoding::kFloat && encoding != Encoding::kFloat);
    layout_.encoding = encoding;
    layout_.lean_bits = lean.bits;
    layout_.group_size =
        encoding == Encoding::kFp8 || lean.bits != 0 ? layout_.columns : kGroupSize;
  }

  const MatrixLayout& layout() const override { return layout_; }

  void read(int64_t first_row, int64_t count, const MatrixRows& out) const override {
    const MatrixLayout& inner = matrix_->layout();
    const size_t row_bytes = inner.columns * inner.bytes_per_value();
    std::vector<std::byte> values(count * row_bytes);
    matrix_->read(first_row, count, {.values = values, .bias = out.bias});

    std::vector<float> row(round_up(inner.columns, kGroupSize));
    std::vector<uint8_t> codes(row.size());
    for (int64_t i = 0; i < count; ++i) {
      to_floats(inner.float_type, &values[i * row_bytes], std::span(row).first(inner.columns));
      float* scales = &out.scales[i * layout_.groups()];
      if (layout_.encoding == Encoding::kFp8) {
        quantize_fp8(row, codes.data(), scales);
      } else if (layout_.lean_bits != 0) {
        std::ranges::transform(row, column_scales(), row.begin(), std::divides());
        *scales = quantize_lean(row, layout_.lean_bits, codes.data(),
                                &out.block_scales[i * layout_.scaled_blocks()]);
      } else {
        quantize_integers(row, layout_.encoding, codes.data(), scales);
      }
      std::memcpy(&out.values[i * inner.columns], codes.data(), inner.columns);
    }
  }

  std::span<const float> column_scales() const override {
    std::call_once(measured_,
                   [&] { column_scales_ = measure_columns(*matrix_, first_measured_row_); });
    return column_scales_;
  }

 private:
  Source matrix_;
  MatrixLayout layout_;
  int64_t first_measured_row_;
  mutable std::once_flag measured_;
  mutable std::vector<float> column_scales_;
};

}  // namespace

Source quantized_at_load(Source matrix, Encoding encoding, LeanCodes lean) {
  return std::make_unique<QuantizedAtLoad>(std::move(matrix), encoding, lean);
}

}  // namespace relight::checkpoint
