#include "worker/backend/cpu/storage/packed_matrix.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <span>

#include "common/base/check.h"
#include "common/base/numeric.h"
#include "common/base/tensors/small_floats.h"

namespace relight::backend::cpu {
namespace {

PanelShape shape_of(const MatrixLayout& layout, Format format) {
  PanelShape shape{.blocks = static_cast<int32_t>(ceil_div(layout.columns, kBlockDepth)),
                   .has_zero_points = layout.has_zero_points};
  shape.blocks_per_group = shape.blocks;
  if (layout.groups() > 1) {
    RELIGHT_CHECK(layout.group_size % kBlockDepth == 0);
    shape.blocks_per_group = static_cast<int32_t>(layout.group_size / kBlockDepth);
  }
  if (format == Format::kFp8 || format == Format::kCrossed32) {
    shape.header_bytes = kPanelWidth * sizeof(float);
  }
  if (has_byte_scales(format)) {
    shape.blocks_per_group = 2 * run_depth(format) / kBlockDepth;
    shape.header_bytes = 2 * kPanelWidth;
  } else if (is_integer(format)) {
    shape.header_bytes = kPanelWidth * sizeof(uint16_t) * (layout.has_zero_points ? 2 : 1);
  }
  const size_t groups = ceil_div(shape.blocks, shape.blocks_per_group);
  shape.bytes = groups * shape.header_bytes + shape.blocks * block_bytes(format);
  return shape;
}

// Copies one block of a row to its lane of each line.
template <typename Lane>
void spread(const std::byte* values, std::byte* block, int lane, int lines) {
  for (size_t line = 0; line < lines; ++line) {
    std::memcpy(block + (line * kPanelWidth + lane) * sizeof(Lane), values + line * sizeof(Lane),
                sizeof(Lane));
  }
}

void spread_nibbles(const std::byte* codes, std::byte* block, int lane, Format format) {
  constexpr uint32_t kLowHalves = 0x0f0f0f0f;
  std::array<uint32_t, kBlockDepth / 4> words;
  std::memcpy(words.data(), codes, sizeof words);
  for (size_t line = 0; line < words.size() / 2; ++line) {
    reinterpret_cast<uint32_t*>(block)[line * kPanelWidth + lane] =
        (words[2 * line] & kLowHalves) | (words[2 * line + 1] & kLowHalves) << 4;
  }
  if (format != Format::kLean5) return;
  uint32_t fifth_bits = 0;
  for (size_t i = 0; i < words.size(); ++i) fifth_bits |= (words[i] >> 4 & 0x01010101) << i;
  reinterpret_cast<uint32_t*>(block + block_bytes(Format::kLean4))[lane] = fifth_bits;
}

// The first `count` values or codes in one lane of a block.
template <Format kFormat>
void gather(const std::byte* block, int64_t lane, int64_t count, float* out) {
  constexpr int kDepth = lane_depth(kFormat);
  for (int64_t i = 0; i < count; ++i) {
    const std::byte* values = block + (i / kDepth * kPanelWidth + lane) * lane_bytes(kFormat);
    const auto* bytes = reinterpret_cast<const uint8_t*>(values);
    const auto* halves = reinterpret_cast<const uint16_t*>(values);
    if constexpr (kFormat == Format::kF32) out[i] = *reinterpret_cast<const float*>(values);
    if constexpr (kFormat == Format::kF16) out[i] = f16_to_float(*halves);
    if constexpr (kFormat == Format::kBF16) out[i] = bf16_to_float(halves[i % kDepth]);
    if constexpr (kFormat == Format::kFp8) out[i] = fp8_to_float(*bytes) / kFp8ReadScale;
    if constexpr (kFormat == Format::kFixed16) out[i] = static_cast<int16_t>(halves[i % kDepth]);
    if constexpr (kFormat == Format::kInt8) out[i] = bytes[i % kDepth];
    if constexpr (kFormat == Format::kInt4 || is_lean(kFormat))
      out[i] = bytes[i % 4] >> (i & 4) & 15;
    if constexpr (kFormat == Format::kLean5) {
      const auto fifth_bits =
          static_cast<uint8_t>(block[block_bytes(Format::kLean4) + 4 * lane + i % 4]);
      out[i] += (fifth_bits >> i / 4 & 1) * 16;
    }
    if constexpr (is_fp4(kFormat)) out[i] = fp4_to_float(bytes[i % 4] >> (i & 4));
  }
}

constexpr std::array kGathers = {
    gather<Format::kF32>,   gather<Format::kF16>,     gather<Format::kBF16>,
    gather<Format::kFp8>,   gather<Format::kFixed16>, gather<Format::kF32>,
    gather<Format::kInt8>,  gather<Format::kInt4>,    gather<Format::kMxfp4>,
    gather<Format::kNvfp4>, gather<Format::kLean4>,   gather<Format::kLean5>};

// In a narrow matrix, scaling the rows costs what crossing them saves.
Format crossed_if_worth_it(const MatrixLayout& layout, WeightUse use, const Kernels& kernels) {
  constexpr int64_t kLeastColumns = 256;
  const bool crosses = format_of(layout) == Format::kF32 && use != WeightUse::kTable &&
                       layout.columns >= kLeastColumns &&
                       kernels.matmul[static_cast<int>(Format::kCrossed32)].multiply != nullptr;
  return crosses ? Format::kCrossed32 : format_of(layout);
}

// Scales a row to a root mean square from 1 to 2, and returns what it was divided by.
float to_crossed(std::span<float> row, float& products) {
  double squares = 0;
  for (const double value : row) squares += value * value;
  const auto size = static_cast<float>(std::sqrt(squares / static_cast<double>(row.size())));
  const auto unit = std::bit_cast<float>(std::bit_cast<uint32_t>(size) & kExponentBits);
  const float inverse = unit > 0 ? 1 / unit : 0;
  for (float& value : row) value *= inverse;
  double sum = 0;
  for (size_t first = 0; first < row.size(); first += kBlockDepth) {
    for (int k = 0; k < kCrossedTerms; k += 3) {
      sum += double{row[first + k]} * row[first + k + 1] * crossing_sign(k);
    }
  }
  products = static_cast<float>(sum);
  return unit;
}

// What the kernels' sums of FP4 are multiplied by, for the way that they read values and scales.
float fp4_correction(Format format) { return format == Format::kNvfp4 ? kFp8ReadScale / 2 : 0.5F; }

}  // namespace

Format float_format(DType dtype) {
  RELIGHT_CHECK(dtype == DType::kBF16 || dtype == DType::kF16 || dtype == DType::kF32);
  return dtype == DType::kBF16 ? Format::kBF16 : dtype == DType::kF16 ? Format::kF16 : Format::kF32;
}

Format format_of(const MatrixLayout& layout) {
  switch (layout.encoding) {
    case Encoding::kFp8:
      return Format::kFp8;
    case Encoding::kInt8:
      return Format::kInt8;
    case Encoding::kInt4:
      if (layout.lean_bits != 0) return layout.lean_bits == 4 ? Format::kLean4 : Format::kLean5;
      return Format::kInt4;
    case Encoding::kMxfp4:
      return Format::kMxfp4;
    case Encoding::kNvfp4:
      return Format::kNvfp4;
    case Encoding::kFloat:
      break;
  }
  return float_format(layout.float_type);
}

PackedMatrix::PackedMatrix(const MatrixLayout& layout, WeightUse use, const Kernels& kernels,
                           float factor)
    : layout_(layout),
      to_fixed_point_(use == WeightUse::kTable
                          ? nullptr
                          : kernels.matmul[static_cast<int>(format_of(layout))].to_fixed_point),
      format_(to_fixed_point_ == nullptr ? crossed_if_worth_it(layout, use, kernels)
                                         : Format::kFixed16),
      gated_(use == WeightUse::kGated),
      factor_(factor),
      has_scales_(format_ >= Format::kFp8 || factor != 1),
      panels_(ceil_div(outputs(), outputs_per_panel())),
      shape_(shape_of(layout, format_)) {}

size_t PackedMatrix::bytes() const {
  return panels_ * (shape_.bytes + sizeof(float) * kPanelWidth * lane_arrays()) +
         (is_lean(format_) ? sizeof(float) * shape_.blocks * kBlockDepth : 0);
}

void PackedMatrix::pack_column_scales(const MatrixSource& source) const {
  if (is_lean(format_)) std::ranges::copy(source.column_scales(), column_scales());
}

size_t PackedMatrix::bytes_before(int32_t block) const {
  const size_t headers = ceil_div(block, shape_.blocks_per_group);
  return headers * shape_.header_bytes + block * block_bytes(format_);
}

std::byte* PackedMatrix::header(int64_t panel, int64_t group) const {
  return this->panel(panel) + bytes_before(static_cast<int32_t>(group) * shape_.blocks_per_group);
}

std::byte* PackedMatrix::block(int64_t panel, int64_t block) const {
  return this->panel(panel) + bytes_before(static_cast<int32_t>(block) + 1) - block_bytes(format_);
}

void PackedMatrix::pack_panel(int64_t panel, const MatrixSource& source) const {
  const int64_t first = panel * outputs_per_panel();
  const int64_t count = std::min(outputs_per_panel(), outputs() - first);
  RowBuffer buffer(layout_, count);
  std::vector<std::byte> padded(layout_.bytes_per_value() * shape_.blocks * kBlockDepth);

  for (int half = 0; half < (gated_ ? 2 : 1); ++half) {
    const int first_lane = half * kPanelWidth / 2;
    MatrixRows out = buffer.rows();
    if (layout_.has_bias) out.bias = std::span(bias(panel) + first_lane, count);
    source.read(half * outputs() + first, count, out);
    for (int i = 0; i < count; ++i) {
      MatrixRows row = out.slice(layout_, i, 1);
      std::ranges::copy(row.values, padded.begin());
      row.values = padded;
      const float scale = pack_headers(panel, first_lane + i, row);
      if (has_scales_) scales(panel)[first_lane + i] = scale * factor_;
      pack_values(panel, first_lane + i, padded.data());
    }
  }
}

uint8_t& PackedMatrix::run_scale(int64_t panel, int64_t run, int64_t lane) const {
  return reinterpret_cast<uint8_t*>(header(panel, run / 2))[run % 2 * kPanelWidth + lane];
}

// Returns the output's own scale, and may rewrite the row's values, which fill whole blocks, to
// suit it.
float PackedMatrix::pack_headers(int64_t panel, int lane, const MatrixRows& row) const {
  if (format_ == Format::kFixed16) {
    return to_fixed_point_(reinterpret_cast<uint16_t*>(row.values.data()),
                           int64_t{shape_.blocks} * kBlockDepth);
  }
  if (format_ == Format::kCrossed32) {
    return to_crossed(
        {reinterpret_cast<float*>(row.values.data()), row.values.size() / sizeof(float)},
        reinterpret_cast<float*>(header(panel, 0))[lane]);
  }
  if (format_ == Format::kFp8) {
    float last = 0;
    for (size_t group = 0; group < row.scales.size(); ++group) {
      float scale = row.scales[group];
      if (scale == 0) {  // The sum so far cannot be divided by it.
        const std::span rest = row.values.subspan(group * layout_.group_size);
        std::fill_n(rest.begin(), std::min<size_t>(rest.size(), layout_.group_size), std::byte{0});
        scale = group == 0 ? 1 : last;
      }
      reinterpret_cast<float*>(header(panel, group))[lane] = group == 0 ? 1 : last / scale;
      last = scale;
    }
    return last * kFp8ReadScale;
  }
  if (has_byte_scales(format_)) {
    for (size_t run = 0; run < row.block_scales.size(); ++run) {
      run_scale(panel, run, lane) = row.block_scales[run];
    }
    return row.scales[0] * (is_fp4(format_) ? fp4_correction(format_) : 1);
  }
  if (!is_integer(format_)) return 1;

  // A power of two keeps every digit of the 16-bit scales that checkpoints hold.
  float largest = 0;
  for (const float scale : row.scales) largest = std::max(largest, std::fabs(scale));
  float own = 1;
  if (largest > 1e-30F) {
    own = row.scales.size() == 1 ? largest : std::ldexp(1.0F, std::ilogb(largest) - 10);
  }
  for (size_t group = 0; group < row.scales.size(); ++group) {
    auto* halves = reinterpret_cast<uint16_t*>(header(panel, group));
    halves[lane] = float_to_f16(row.scales[group] / own);
    if (!row.zeros.empty()) halves[kPanelWidth + lane] = float_to_f16(row.zeros[group]);
  }
  return own;
}

void PackedMatrix::pack_values(int64_t panel, int lane, const std::byte* values) const {
  const size_t source_bytes = kBlockDepth * layout_.bytes_per_value();
  const int lines = kBlockDepth / lane_depth(format_);
  for (int index = 0; index < shape_.blocks; ++index, values += source_bytes) {
    std::byte* out = block(panel, index);
    if (bits_per_value(format_) < 8) {
      spread_nibbles(values, out, lane, format_);
    } else if (format_ == Format::kFp8) {
      spread<uint8_t>(values, out, lane, lines);
    } else if (format_ == Format::kF16) {
      spread<uint16_t>(values, out, lane, lines);
    } else {
      spread<uint32_t>(values, out, lane, lines);
    }
  }
}

void PackedMatrix::unpack_row(int64_t row, float* out) const {
  const int64_t panel = row / kPanelWidth;
  const int64_t lane = row % kPanelWidth;
  // Backwards, because FP8's scales are chained from the last group's.
  float chained = has_scales_ ? scales(panel)[lane] : 1;
  for (int64_t index = shape_.blocks - 1; index >= 0; --index) {
    const std::span values(out + index * kBlockDepth,
                           std::min<int64_t>(kBlockDepth, columns() - index * kBlockDepth));
    kGathers[static_cast<int>(format_)](block(panel, index), lane, std::ssize(values),
                                        values.data());
    if (!has_scales_) continue;
    if (is_fp4(format_)) {
      for (size_t i = 0; i < values.size(); ++i) {
        const uint8_t bits = run_scale(panel, (index * kBlockDepth + i) / run_depth(format_), lane);
        values[i] *= chained / fp4_correction(format_) *
                     (format_ == Format::kNvfp4 ? fp8_to_float(bits) : e8m0_to_float(bits));
      }
      continue;
    }
    if (is_lean(format_)) {
      const float scale = chained * static_cast<int8_t>(run_scale(panel, index, lane));
      const float* of_column = column_scales() + index * kBlockDepth;
      for (float& value : values) value = (value - middle_code(format_)) * scale * *of_column++;
      continue;
    }
    const std::byte* group = header(panel, index / shape_.blocks_per_group);
    float scale = chained;
    float zero = 0;
    if (is_integer(format_)) {
      const auto* halves = reinterpret_cast<const uint16_t*>(group);
      scale *= f16_to_float(halves[lane]);
      zero =
          shape_.has_zero_points ? f16_to_float(halves[kPanelWidth + lane]) : middle_code(format_);
    } else if (format_ == Format::kFp8 && index % shape_.blocks_per_group == 0) {
      chained *= reinterpret_cast<const float*>(group)[lane];
    }
    for (float& value : values) value = (value - zero) * scale;
  }
}

}  // namespace relight::backend::cpu
