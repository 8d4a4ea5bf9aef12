#pragma once

#include <cstddef>
#include <memory>

#include "common/base/unique_fd.h"
#include "worker/backend/gpu/vendor/memory.h"
#include "worker/backend/gpu/vulkan/runtime/open_card.h"

namespace relight::backend::vulkan {

// One allocation, with one buffer over all of it. Shaders reach it by its address, so the limits on
// bindings do not apply.
class Buffer final : public gpu::Allocation {
 public:
  enum Use : uint8_t { kOnCard, kPinned, kExported };

  static Result<std::unique_ptr<Buffer>> allocate(OpenCard& card, size_t bytes, Use use);
  // What a buffer of the same size exported, in any process. `fd` stays the caller's.
  static Result<std::unique_ptr<Buffer>> import(OpenCard& card, size_t bytes, int fd);

  explicit Buffer(OpenCard& card) : card_(card) {}
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer() override;

  // The driver frees the memory only once no process has a buffer on it or such a descriptor.
  Result<UniqueFd> export_fd() const;

 private:
  Result<void> create(size_t bytes, Use use, UniqueFd imported);

  OpenCard& card_;
  VkBuffer buffer_ = VK_NULL_HANDLE;
  VkDeviceMemory memory_ = VK_NULL_HANDLE;
};

}  // namespace relight::backend::vulkan
