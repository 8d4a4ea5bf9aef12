#include "worker/backend/gpu/cuda/storage/uploader.h"

#include <algorithm>

#include "common/base/check.h"
#include "worker/backend/gpu/cuda/runtime/errors.h"

namespace relight::backend::cuda {

Result<void> Uploader::reserve(size_t bytes) {
  TRY(destination_.reserve(context_.budget, bytes));
  for (Slot& slot : slots_) TRY(slot.staged.reserve(bytes));
  return {};
}

Result<const std::byte*> Uploader::upload(const Packet& packet) {
  const std::span<const std::byte> bytes = packet.bytes();
  RELIGHT_CHECK(bytes.size() <= destination_.size());
  Slot& slot = slots_[uploads_++ % slots_.size()];
  TRY(context_.await(slot.copied));
  std::ranges::copy(bytes, slot.staged.data());
  TRY(check(cudaMemcpyAsync(destination_.data(), slot.staged.data(), bytes.size(),
                            cudaMemcpyHostToDevice, context_.stream),
            "start a step"));
  TRY(slot.copied.record(context_.stream));
  return destination_.data();
}

}  // namespace relight::backend::cuda
