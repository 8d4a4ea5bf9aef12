#pragma once

#include "worker/backend/gpu/context.h"

namespace relight::backend::gpu {

// Packs matrices on the host's threads, and copies them to the device a piece at a time.
class MatrixWriter {
 public:
  explicit MatrixWriter(Context& context) : context_(&context) {}

  // Fills the bytes that `packed_layout` gives it. They have arrived when this returns.
  Result<void> write(const MatrixSource& source, std::byte* start);

 private:
  Context* context_;
  PinnedBuffer staging_;
};

}  // namespace relight::backend::gpu
