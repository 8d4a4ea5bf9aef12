#pragma once

// Memory that dies with the worker. Buffers start empty and only grow, losing what they held.

#include <cstddef>
#include <memory>

#include "worker/backend/gpu/vendor/memory.h"
#include "worker/backend/gpu/views/views.h"

namespace relight::backend::gpu {

class DeviceBuffer {
 public:
  Result<void> reserve(Memory& memory, size_t bytes);

  template <typename T = std::byte>
  T* data() const {
    return allocation_ ? reinterpret_cast<T*>(allocation_->on_device) : nullptr;
  }
  size_t size() const { return size_; }

  // The buffer as `count` padded rows, which must fit.
  Rows rows(DType type, int64_t count, int32_t width) const;

 private:
  std::unique_ptr<Allocation> allocation_;
  size_t size_ = 0;
};

// Host memory that the device can read and write.
class PinnedBuffer {
 public:
  Result<void> reserve(Memory& memory, size_t bytes);

  template <typename T = std::byte>
  T* data() const {
    return allocation_ ? reinterpret_cast<T*>(allocation_->on_host) : nullptr;
  }
  template <typename T = std::byte>
  T* on_device() const {
    return allocation_ ? reinterpret_cast<T*>(allocation_->on_device) : nullptr;
  }
  size_t size() const { return size_; }

 private:
  std::unique_ptr<Allocation> allocation_;
  size_t size_ = 0;
};

// Every row starts on a multiple of 16 bytes, as libraries and the kernels' wide loads want.
Rows padded_rows(void* data, DType type, int32_t width);
size_t rows_bytes(DType type, int64_t count, int32_t width);

Rows rows_from(Rows rows, int64_t first);
Rows columns_of(Rows rows, int32_t first, int32_t width);

}  // namespace relight::backend::gpu
