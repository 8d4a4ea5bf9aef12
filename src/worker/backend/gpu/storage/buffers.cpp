#include "worker/backend/gpu/storage/buffers.h"

#include <utility>

#include "common/base/check.h"

namespace relight::backend::gpu {

Result<void> DeviceBuffer::reserve(Memory& memory, size_t bytes) {
  if (bytes <= size_) return {};
  TRY(memory.budget.take_buffer(bytes));
  Result<std::unique_ptr<Allocation>> allocated = memory.allocate(bytes);
  memory.budget.return_buffer(allocated ? std::exchange(size_, bytes) : bytes);
  allocation_ = TRY(std::move(allocated));
  return {};
}

Rows DeviceBuffer::rows(DType type, int64_t count, int32_t width) const {
  RELIGHT_CHECK(rows_bytes(type, count, width) <= size_);
  return padded_rows(data(), type, width);
}

Result<void> PinnedBuffer::reserve(Memory& memory, size_t bytes) {
  if (bytes <= size_) return {};
  allocation_ = TRY(memory.pin(bytes));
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

}  // namespace relight::backend::gpu
