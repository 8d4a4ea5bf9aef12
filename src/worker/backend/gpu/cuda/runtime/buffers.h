#pragma once

// Memory that dies with the worker. Buffers start empty and only grow, losing what they held.

#include <cstddef>

#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/gpu/cuda/plan/budget.h"
#include "worker/backend/gpu/cuda/runtime/stream.h"

namespace relight::backend::cuda {

class DeviceBuffer {
 public:
  Result<void> reserve(Budget& budget, size_t bytes);

  template <typename T = std::byte>
  T* data() const {
    return static_cast<T*>(data_.get());
  }
  size_t size() const { return size_; }

  // The buffer as `count` padded rows, which must fit.
  Rows rows(DType type, int64_t count, int32_t width) const;

 private:
  Owned<void*, cudaFree> data_;
  size_t size_ = 0;
};

// Host memory that the device can read and write, at the same address.
class PinnedBuffer {
 public:
  Result<void> reserve(size_t bytes);

  template <typename T = std::byte>
  T* data() const {
    return static_cast<T*>(data_.get());
  }
  size_t size() const { return size_; }

 private:
  Owned<void*, cudaFreeHost> data_;
  size_t size_ = 0;
};

// Every row starts on a multiple of 16 bytes, as cuBLASLt and the kernels' wide loads want.
Rows padded_rows(void* data, DType type, int32_t width);
size_t rows_bytes(DType type, int64_t count, int32_t width);

Rows rows_from(Rows rows, int64_t first);
Rows columns_of(Rows rows, int32_t first, int32_t width);

}  // namespace relight::backend::cuda
