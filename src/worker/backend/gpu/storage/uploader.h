#pragma once

#include <array>
#include <span>

#include "worker/backend/gpu/context.h"

namespace relight::backend::gpu {

// Takes packets to one place on the device, each in its turn in the queue. They wait in pinned
// memory, so the host runs ahead unless more are outstanding than two steps normally have.
class Uploader {
 public:
  explicit Uploader(Context& context) : context_(context) {}

  Result<void> reserve(size_t bytes);

  // Returns where the packet will be.
  Result<const std::byte*> upload(const Packet& packet);

 private:
  struct Slot {
    PinnedBuffer staged;
    std::unique_ptr<Mark> copied;
  };

  Context& context_;
  DeviceBuffer destination_;
  std::array<Slot, 3> slots_;
  size_t uploads_ = 0;
};

}  // namespace relight::backend::gpu
