#include "tests/worker/backend/test_matrix.h"

#include <cmath>
#include <cstring>
#include <numbers>

#include "common/base/numeric.h"
#include "common/base/tensors/small_floats.h"

namespace relight::backend::test {
namespace {

float exact_in_16_bits(float value) {
  return bf16_to_float(float_to_bf16(f16_to_float(float_to_f16(value))));
}

// A shuffle of the inputs, with padding among them.
std::vector<int32_t> random_order(Random& random, int64_t inputs) {
  std::vector<int32_t> order(round_up(inputs + 1, 32), -1);
  for (int32_t i = 0; i < inputs; ++i) order[i] = i;
  for (int32_t i = 1; i < order.size(); ++i) std::swap(order[i], order[random.below(i + 1)]);
  return order;
}

}  // namespace

int32_t Random::below(int32_t limit) {
  state_ = mix_bits(state_);
  return static_cast<int32_t>(state_ % limit);
}

float Random::between(float low, float high) {
  return low + (high - low) * std::ldexp(static_cast<float>(below(1 << 24)), -24);
}

Row Random::row(int64_t size, float spread) {
  const float limit = spread * std::numbers::sqrt3_v<float>;
  Row values(size);
  for (float& value : values) value = exact_in_16_bits(between(-limit, limit));
  return values;
}

Table Random::table(int64_t rows, int64_t columns, float spread) {
  Table values(rows);
  for (Row& each : values) each = row(columns, spread);
  return values;
}

std::vector<Form> forms() {
  return {{},
          {"fp8 by channel", Encoding::kFp8},
          {"fp8 by block", Encoding::kFp8, 64},
          {"int8 by channel", Encoding::kInt8},
          {"int8 by 32", Encoding::kInt8, 32},
          {"int8 by 64, with zero points", Encoding::kInt8, 64, true},
          {"int4 by 32", Encoding::kInt4, 32},
          {"int4 by 128, with zero points", Encoding::kInt4, 128, true},
          {"int4 in activation order", Encoding::kInt4, 32, true, true},
          {"mxfp4", Encoding::kMxfp4},
          {"nvfp4", Encoding::kNvfp4}};
}

TestMatrix::TestMatrix(const Table& values, DType dtype, const Row& bias)
    : layout_{.rows = std::ssize(values),
              .columns = std::ssize(values[0]),
              .float_type = dtype,
              .has_bias = !bias.empty()} {
  plain_.bias = bias;
  store_floats(values);
}

TestMatrix::TestMatrix(Random& random, int64_t rows, int64_t inputs, DType dtype, const Form& form,
                       bool has_bias)
    : layout_{.rows = rows,
              .columns = inputs,
              .encoding = form.encoding,
              .float_type = dtype,
              .has_zero_points = form.has_zero_points,
              .has_bias = has_bias,
              .lean_bits = form.lean_bits} {
  if (has_bias) plain_.bias = random.row(rows);
  if (form.encoding == Encoding::kFloat) {
    store_floats(random.table(rows, inputs, 1 / std::sqrt(static_cast<float>(inputs))));
    return;
  }
  if (form.is_reordered) {
    layout_.input_order = random_order(random, inputs);
    layout_.columns = std::ssize(layout_.input_order);
  }
  layout_.group_size = form.group_size == 0 ? layout_.columns : form.group_size;
  for (int64_t row = 0; row < rows; ++row) {
    if (is_fp4(form.encoding)) {
      store_fp4_row(random, inputs);
    } else if (form.lean_bits != 0) {
      store_lean_row(random);
    } else {
      store_quantized_row(random, inputs);
    }
  }
}

void TestMatrix::store_floats(const Table& values) {
  plain_.weights = values;
  for (const Row& row : values) {
    for (const float value : row) {
      auto bits = std::bit_cast<uint32_t>(value);
      if (layout_.float_type == DType::kBF16) bits = float_to_bf16(value);
      if (layout_.float_type == DType::kF16) bits = float_to_f16(value);
      for (size_t i = 0; i < layout_.bytes_per_value(); ++i) values_.push_back(bits >> 8 * i);
    }
  }
}

void TestMatrix::store_quantized_row(Random& random, int64_t inputs) {
  const bool is_fp8 = layout_.encoding == Encoding::kFp8;
  const int codes = layout_.encoding == Encoding::kInt4 ? 16 : 256;
  const float typical = 4 / (codes * std::sqrt(static_cast<float>(inputs)));
  Row& weights = plain_.weights.emplace_back(inputs);
  int zero = codes / 2;
  for (int64_t column = 0; column < layout_.columns; ++column) {
    if (column % layout_.group_size == 0) {
      // Some scales are negative, and some are zero.
      const int kind = random.below(16);
      const float sign = kind == 0 ? 0 : kind < 4 ? -1 : 1;
      scales_.push_back(exact_in_16_bits(sign * typical * random.between(0.5F, 1.5F)));
      if (layout_.has_zero_points) zero = zeros_.emplace_back(codes / 4 + random.below(codes / 2));
    }
    const uint8_t code = values_.emplace_back(is_fp8 ? float_to_fp8(random.between(-128, 128))
                                                     : random.below(codes));
    const int64_t input = layout_.input_order.empty() ? column : layout_.input_order[column];
    if (input >= 0) weights[input] = scales_.back() * (is_fp8 ? fp8_to_float(code) : code - zero);
  }
}

void TestMatrix::store_fp4_row(Random& random, int64_t inputs) {
  const bool is_mx = layout_.encoding == Encoding::kMxfp4;
  // MXFP4's block scales are far outside the range of F16, and NVFP4's reach the top of FP8's.
  const float typical = (is_mx ? 0x1p28F : 0x1.6p-10F) / std::sqrt(static_cast<float>(inputs));
  scales_.push_back(typical * random.between(0.75F, 1));
  Row& weights = plain_.weights.emplace_back(inputs);
  float scale = 0;
  for (int64_t column = 0; column < inputs; ++column) {
    if (column % fp4_block_size(layout_.encoding) == 0) {
      const bool is_tiny = random.below(16) == 0;
      const uint8_t bits =
          is_tiny ? random.below(3) : (is_mx ? 97 + random.below(2) : 114 + random.below(13));
      block_scales_.push_back(bits);
      scale = scales_.back() * (is_mx ? e8m0_to_float(bits) : fp8_to_float(bits));
    }
    weights[column] = scale * fp4_to_float(values_.emplace_back(random.below(16)));
  }
}

void TestMatrix::store_lean_row(Random& random) {
  while (std::ssize(column_scales_) < layout_.columns)
    column_scales_.push_back(random.below(8) == 0 ? 0.5F : 1);
  const int codes = 1 << layout_.lean_bits;
  scales_.push_back(random.between(0.03F, 0.04F) /
                    (codes * std::sqrt(static_cast<float>(layout_.columns))));
  Row& weights = plain_.weights.emplace_back();
  int multiple = 0;
  for (const float of_column : column_scales_) {
    if (weights.size() % 32 == 0) {
      multiple = (random.below(4) == 0 ? -1 : 1) * (127 - random.below(85));
      block_scales_.push_back(multiple);
    }
    const int code = values_.emplace_back(random.below(codes)) - codes / 2;
    weights.push_back(scales_.back() * of_column * (multiple * code));
  }
}

void TestMatrix::read(int64_t first_row, int64_t count, const MatrixRows& out) const {
  ++reads_;
  const auto copy = [&](const auto& all, auto destination) {
    if (all.empty()) return;
    const size_t row_size = all.size() / layout_.rows;
    std::memcpy(destination.data(), &all[first_row * row_size], count * row_size * sizeof all[0]);
  };
  copy(values_, out.values);
  copy(scales_, out.scales);
  copy(zeros_, out.zeros);
  copy(block_scales_, out.block_scales);
  copy(plain_.bias, out.bias);
}

}  // namespace relight::backend::test
