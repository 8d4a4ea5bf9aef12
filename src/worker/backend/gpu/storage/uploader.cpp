#include "worker/backend/gpu/storage/uploader.h"

#include <algorithm>

#include "common/base/check.h"

namespace relight::backend::gpu {

Result<void> Uploader::reserve(size_t bytes) {
  TRY(destination_.reserve(context_.memory, bytes));
  for (Slot& slot : slots_) {
    TRY(slot.staged.reserve(context_.memory, bytes));
    if (!slot.copied) slot.copied = context_.queue.new_mark();
  }
  return {};
}

Result<const std::byte*> Uploader::upload(const Packet& packet) {
  const std::span<const std::byte> bytes = packet.bytes();
  RELIGHT_CHECK(bytes.size() <= destination_.size());
  Slot& slot = slots_[uploads_++ % slots_.size()];
  TRY(context_.await(*slot.copied));
  std::ranges::copy(bytes, slot.staged.data());
  context_.queue.copy(destination_.data(), slot.staged.on_device(), bytes.size());
  TRY(slot.copied->record());
  return destination_.data();
}

}  // namespace relight::backend::gpu
