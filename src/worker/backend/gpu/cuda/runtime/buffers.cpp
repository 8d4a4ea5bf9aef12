#include "worker/backend/gpu/cuda/runtime/buffers.h"

#include "common/base/check.h"
#include "worker/backend/gpu/cuda/runtime/errors.h"

namespace relight::backend::cuda {

Result<void> DeviceBuffer::reserve(Budget& budget, size_t bytes) {
  if (bytes <= size_) return {};
  TRY(budget.take_buffer(bytes));
  void* data = nullptr;
  Result<void> allocated = check(cudaMalloc(&data, bytes), "allocate a buffer");
  budget.return_buffer(allocated ? std::exchange(size_, bytes) : bytes);
  if (allocated) data_.reset(data);
  return allocated;
}

Rows DeviceBuffer::rows(DType type, int64_t count, int32_t width) const {
  RELIGHT_CHECK(rows_bytes(type, count, width) <= size_);
  return padded_rows(data(), type, width);
}

Result<void> PinnedBuffer::reserve(size_t bytes) {
  if (bytes <= size_) return {};
  void* data = nullptr;
  TRY(check(cudaHostAlloc(&data, bytes, cudaHostAllocMapped), "pin host memory"));
  data_.reset(data);
  size_ = bytes;
  return {};
}

Rows padded_rows(void* data, DType type, int32_t width) {
  return {data, type, width, round_up(width, type == DType::kFp8 ? 2 * kRun : kRun)};
}

size_t rows_bytes(DType type, int64_t count, int32_t width) {
  return count * padded_rows(nullptr, type, width).stride * size_of(type);
}

Rows rows_from(Rows rows, int64_t first) {
  if (rows.data == nullptr) return rows;
  rows.data = static_cast<std::byte*>(rows.data) + first * rows.stride * size_of(rows.type);
  return rows;
}

Rows columns_of(Rows rows, int32_t first, int32_t width) {
  RELIGHT_CHECK(first + width <= rows.width);
  return {static_cast<std::byte*>(rows.data) + first * size_of(rows.type), rows.type, width,
          rows.stride};
}

}  // namespace relight::backend::cuda
