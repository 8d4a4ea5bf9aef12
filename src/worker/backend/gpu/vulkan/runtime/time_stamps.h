#pragma once

#include <cstdint>
#include <vector>

#include "worker/backend/gpu/vulkan/runtime/open_card.h"

namespace relight::backend::vulkan {

// The card's own clock, read between commands. It takes nothing of the card until it is used.
class TimeStamps {
 public:
  explicit TimeStamps(OpenCard& card) : card_(card) {}
  TimeStamps(const TimeStamps&) = delete;
  TimeStamps& operator=(const TimeStamps&) = delete;
  ~TimeStamps();

  // Of when all earlier commands have ended.
  Result<void> record(VkCommandBuffer commands);
  // In seconds from the first. Their commands must have been submitted.
  Result<std::vector<double>> take();

 private:
  OpenCard& card_;
  VkQueryPool pool_ = VK_NULL_HANDLE;
  uint32_t count_ = 0;
};

}  // namespace relight::backend::vulkan
