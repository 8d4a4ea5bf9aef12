#include "worker/backend/gpu/cuda/trials/workbench.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "common/base/tensors/small_floats.h"
#include "worker/backend/gpu/cuda/runtime/errors.h"

namespace relight::backend::cuda {
namespace {

void encode_value(DType type, float value, std::byte* out) {
  const auto put = [&](auto bits) { std::memcpy(out, &bits, sizeof(bits)); };
  if (type == DType::kF32) return put(value);
  if (type == DType::kFp8) return put(float_to_fp8(value));
  put(type == DType::kBF16 ? float_to_bf16(value) : float_to_f16(value));
}

}  // namespace

Result<Workbench> Workbench::create(const Card& card) {
  return Workbench(card, TRY(Stream::create()));
}

Workbench::~Workbench() {
  if (!memory_.empty()) cudaStreamSynchronize(stream_);
}

Result<std::byte*> Workbench::allocate(size_t bytes) {
  void* data = nullptr;
  TRY(check(cudaMalloc(&data, bytes), "allocate a buffer"));
  memory_.emplace_back(data);
  return static_cast<std::byte*>(data);
}

Result<Rows> Workbench::zeros(DType type, int64_t count, int32_t width) {
  const size_t bytes = rows_bytes(type, count, width);
  std::byte* data = TRY(allocate(bytes));
  TRY(check(cudaMemsetAsync(data, 0, bytes, stream_), "clear memory"));
  return padded_rows(data, type, width);
}

Result<Rows> Workbench::rows(DType type, int64_t count, int32_t width, Values values,
                             int64_t period) {
  const size_t row_bytes = rows_bytes(type, 1, width);
  const int64_t distinct = period > 0 ? std::min(period, count) : count;
  std::vector<std::byte> encoded(distinct * row_bytes);
  for (int64_t row = 0; row < distinct; ++row) {
    for (int32_t column = 0; column < width; ++column) {
      encode_value(type, values(row, column), &encoded[row * row_bytes + column * size_of(type)]);
    }
  }
  std::byte* data = TRY(allocate(count * row_bytes));
  TRY(stream_.copy_now(data, encoded.data(), encoded.size()));
  for (int64_t done = distinct; done < count; done *= 2) {
    TRY(stream_.copy_now(data + done * row_bytes, data, std::min(done, count - done) * row_bytes));
  }
  return padded_rows(data, type, width);
}

Result<std::vector<float>> Workbench::read(Rows rows, int64_t row) {
  std::vector<std::byte> bytes(rows.width * size_of(rows.type));
  TRY(stream_.copy_now(bytes.data(), rows_from(rows, row).data, bytes.size()));
  std::vector<float> values(rows.width);
  to_floats(rows.type, bytes.data(), values);
  return values;
}

Result<void> Workbench::compare(Rows actual, Rows expected, int32_t count) {
  constexpr double kTolerance = 0.05;  // Of a value's size plus that of its row's.
  for (int32_t row = 0; row < count; ++row) {
    const std::vector<float> got = TRY(read(actual, row));
    const std::vector<float> wanted = TRY(read(expected, row));
    const double squares = std::inner_product(wanted.begin(), wanted.end(), wanted.begin(), 0.0);
    const double typical = std::sqrt(squares / expected.width);
    for (int32_t i = 0; i < expected.width; ++i) {
      if (std::fabs(got[i] - wanted[i]) <= kTolerance * (typical + std::fabs(wanted[i]))) continue;
      return make_error(ErrorKind::kDevice, "Value {} of row {} is {}, and should be {}.", i, row,
                        got[i], wanted[i]);
    }
  }
  return {};
}

}  // namespace relight::backend::cuda
