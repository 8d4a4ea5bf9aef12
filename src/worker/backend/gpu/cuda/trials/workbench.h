#pragma once

#include <memory>
#include <span>
#include <vector>

#include "common/base/function_ref.h"
#include "common/base/numeric.h"
#include "worker/backend/gpu/cuda/runtime/card.h"
#include "worker/backend/gpu/cuda/runtime/stream.h"
#include "worker/backend/gpu/storage/buffers.h"

namespace relight::backend::cuda {

// A stream and some memory, for running kernels on made-up values at start-up. The KV cache has
// not taken its share by then, so the memory counts against no budget.
class Workbench {
 public:
  using Values = FunctionRef<float(int64_t row, int32_t column)>;

  static Result<Workbench> create(const Card& card);
  Workbench(Workbench&&) = default;
  ~Workbench();

  // The same for the same arguments, and between -1 and 1.
  static constexpr auto noise = [](int64_t row, int64_t column) {
    return static_cast<float>(mix_bits(row << 32 ^ column) >> 40) * 0x1p-23F - 1;
  };

  const Card& card() const { return card_; }
  cudaStream_t stream() const { return stream_; }
  Result<void> finish() { return stream_.finish(); }

  Result<std::byte*> allocate(size_t bytes);
  Result<Rows> zeros(DType type, int64_t count, int32_t width);
  // If `period` is not 0, the rows from there on repeat the first ones.
  Result<Rows> rows(DType type, int64_t count, int32_t width, Values values, int64_t period = 0);
  template <typename T>
  Result<T*> upload(const std::vector<T>& values) {
    std::byte* copy = TRY(allocate(values.size() * sizeof(T)));
    TRY(stream_.copy_now(copy, values.data(), values.size() * sizeof(T)));
    return reinterpret_cast<T*>(copy);
  }

  Result<std::vector<float>> read(Rows rows, int64_t row);
  // Fails, and says where, if the two differ by more than rounding explains.
  Result<void> compare(Rows actual, Rows expected, int32_t count);

 private:
  Workbench(const Card& card, Stream stream) : card_(card), stream_(std::move(stream)) {}

  const Card& card_;
  Stream stream_;
  std::vector<Owned<void*, cudaFree>> memory_;
};

}  // namespace relight::backend::cuda
