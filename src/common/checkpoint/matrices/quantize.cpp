#include "common/checkpoint/matrices/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "common/base/check.h"
#include "common/base/numeric.h"
#include "common/base/tensors/small_floats.h"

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
float search_int4_scale(const Group& group, float extreme) {
  float best_scale = extreme / kInt4.lowest;
  float best_gain = 0;
  for (const float place : {-7.0F, -7.4F, -7.7F, -8.0F, -8.3F, -8.6F, -9.0F}) {
    const float inverse_scale = place / extreme;
    Floats products{};
    Floats squares{};
    for (const Floats values : group) {
      const Floats codes = nearest_codes(values, inverse_scale, kInt4);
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

// Returns the scale.
float quantize_group(const Group& group, Encoding encoding, uint8_t* codes) {
  const CodeRange range = encoding == Encoding::kInt4 ? kInt4 : kInt8;
  const float extreme = extreme_of(group);
  const float ideal = extreme == 0                  ? 0
                      : encoding == Encoding::kInt4 ? search_int4_scale(group, extreme)
                                                    : extreme / range.lowest;
  const float scale = f16_to_float(float_to_f16(ideal));
  const float inverse_scale = scale == 0 ? 0 : 1 / scale;
  Group shifted;
  for (size_t i = 0; i < group.size(); ++i) {
    shifted[i] = nearest_codes(group[i], inverse_scale, range) - range.lowest;
  }
  const auto flat = std::bit_cast<std::array<float, kGroupSize>>(shifted);
  for (int i = 0; i < kGroupSize; ++i) codes[i] = static_cast<uint8_t>(flat[i]);
  return scale;
}

// `row` and `codes` are padded to whole groups.
void quantize_integers(std::span<const float> row, Encoding encoding, uint8_t* codes,
                       float* scales) {
  for (size_t first = 0; first < row.size(); first += kGroupSize) {
    Group group;
    std::memcpy(group.data(), row.data() + first, sizeof group);
    *scales++ = quantize_group(group, encoding, codes + first);
  }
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
  QuantizedAtLoad(Source matrix, Encoding encoding)
      : matrix_(std::move(matrix)), layout_(matrix_->layout()) {
    RELIGHT_CHECK(layout_.encoding == Encoding::kFloat && encoding != Encoding::kFloat);
    layout_.encoding = encoding;
    layout_.group_size = encoding == Encoding::kFp8 ? layout_.columns : kGroupSize;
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
      } else {
        quantize_integers(row, layout_.encoding, codes.data(), scales);
      }
      std::memcpy(&out.values[i * inner.columns], codes.data(), inner.columns);
    }
  }

 private:
  Source matrix_;
  MatrixLayout layout_;
};

}  // namespace

Source quantized_at_load(Source matrix, Encoding encoding) {
  return std::make_unique<QuantizedAtLoad>(std::move(matrix), encoding);
}

}  // namespace relight::checkpoint
