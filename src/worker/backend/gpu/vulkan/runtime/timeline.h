#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "common/base/clock.h"
#include "common/base/progress.h"
#include "worker/backend/gpu/vulkan/runtime/open_card.h"

namespace relight::backend::vulkan {

// Command buffers, from their recording until the card is done with them. Submissions are numbered
// from 1, and each that ends is a sign of life in `progress`.
class Timeline {
 public:
  static Result<std::unique_ptr<Timeline>> create(OpenCard& card, Lane lane, Progress& progress);

  Timeline(OpenCard& card, Lane lane, Progress& progress)
      : card_(card), lane_(lane), progress_(progress) {}
  Timeline(const Timeline&) = delete;
  Timeline& operator=(const Timeline&) = delete;
  ~Timeline();

  // Unless it is for replays, it is given back when its one submission ends.
  Result<VkCommandBuffer> begin(bool is_for_replays);
  Result<void> submit(VkCommandBuffer commands, bool is_for_replays);
  void give_back(VkCommandBuffer commands) { idle_.push_back(commands); }

  uint64_t submitted() const { return submitted_; }
  // Returns whether that submission ended within the time.
  Result<bool> await(uint64_t submission, Duration patience);

 private:
  struct Running {
    uint64_t submission = 0;
    VkCommandBuffer commands = VK_NULL_HANDLE;
  };

  OpenCard& card_;
  Lane lane_;
  Progress& progress_;
  VkCommandPool pool_ = VK_NULL_HANDLE;
  VkSemaphore semaphore_ = VK_NULL_HANDLE;
  uint64_t submitted_ = 0;
  uint64_t ended_ = 0;
  std::deque<Running> running_;
  std::vector<VkCommandBuffer> idle_;
};

}  // namespace relight::backend::vulkan
