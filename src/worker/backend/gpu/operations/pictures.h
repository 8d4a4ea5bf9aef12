#pragma once

#include <span>

#include "worker/backend/gpu/context.h"

namespace relight::backend::gpu {

// Values cross as float32, some rows at a time, and a kernel converts them.
class PicturePasses final : public PictureOperations {
 public:
  explicit PicturePasses(Context& context) : context_(context) {}

  Result<void> reserve();
  void prepare(const Batch& batch) { sequences_ = batch.sequences; }

  void put_views(Activations out, int32_t level, bool adds) override;
  void read_rows(std::span<float> values, Activations in) override;
  void clamp(Activations out, Activations in, const Clamp& clamp) override;

 private:
  Rows staged(int32_t width) const { return {staging_.data(), DType::kF32, width, width}; }
  int32_t rows_at_a_time(int32_t width) const;
  void put(Rows out, const float* values, int32_t count, bool adds);

  Context& context_;
  DeviceBuffer staging_;
  std::span<const SequenceSpan> sequences_;
};

}  // namespace relight::backend::gpu
