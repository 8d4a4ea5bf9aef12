#include "worker/backend/gpu/vulkan/runtime/timeline.h"

#include <chrono>
#include <utility>

namespace relight::backend::vulkan {

Result<std::unique_ptr<Timeline>> Timeline::create(OpenCard& card, Lane lane, Progress& progress) {
  auto timeline = std::make_unique<Timeline>(card, lane, progress);
  const VkCommandPoolCreateInfo pool{.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
                                     .flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                     .queueFamilyIndex = card.queue_family};
  TRY(check(card.vk.vkCreateCommandPool(card.device, &pool, nullptr, &timeline->pool_),
            "create a queue"));
  const VkSemaphoreTypeCreateInfo type{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                       .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo semaphore{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
                                        .pNext = &type};
  TRY(check(card.vk.vkCreateSemaphore(card.device, &semaphore, nullptr, &timeline->semaphore_),
            "create a queue"));
  return timeline;
}

Timeline::~Timeline() {
  card_.vk.vkDestroySemaphore(card_.device, semaphore_, nullptr);
  card_.vk.vkDestroyCommandPool(card_.device, pool_, nullptr);
}

Result<VkCommandBuffer> Timeline::begin(bool is_for_replays) {
  VkCommandBuffer commands = VK_NULL_HANDLE;
  if (idle_.empty()) {
    const VkCommandBufferAllocateInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                           .commandPool = pool_,
                                           .commandBufferCount = 1};
    TRY(check(card_.vk.vkAllocateCommandBuffers(card_.device, &info, &commands),
              "record commands"));
  } else {
    commands = idle_.back();
    idle_.pop_back();
  }
  // Two steps in flight may replay the same commands.
  const VkCommandBufferUsageFlags usage = is_for_replays
                                              ? VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT
                                              : VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT;
  const VkCommandBufferBeginInfo info{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                      .flags = usage};
  TRY(check(card_.vk.vkBeginCommandBuffer(commands, &info), "record commands"));
  return commands;
}

Result<void> Timeline::submit(VkCommandBuffer commands, bool is_for_replays) {
  const uint64_t submission = submitted_ + 1;
  const VkTimelineSemaphoreSubmitInfo value{
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &submission};
  TRY(card_.submit(lane_, {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                           .pNext = &value,
                           .commandBufferCount = 1,
                           .pCommandBuffers = &commands,
                           .signalSemaphoreCount = 1,
                           .pSignalSemaphores = &semaphore_}));
  submitted_ = submission;
  if (!is_for_replays) running_.push_back({submission, commands});
  return {};
}

Result<bool> Timeline::await(uint64_t submission, Duration patience) {
  const VkSemaphoreWaitInfo wait{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                 .semaphoreCount = 1,
                                 .pSemaphores = &semaphore_,
                                 .pValues = &submission};
  const auto nanoseconds = std::chrono::duration_cast<std::chrono::nanoseconds>(patience);
  const VkResult waited = card_.vk.vkWaitSemaphores(card_.device, &wait, nanoseconds.count());
  if (waited != VK_TIMEOUT) TRY(check(waited, "finish its work"));
  uint64_t ended = 0;
  TRY(check(card_.vk.vkGetSemaphoreCounterValue(card_.device, semaphore_, &ended),
            "finish its work"));
  if (std::exchange(ended_, ended) != ended) ++progress_.device_work;
  for (; !running_.empty() && running_.front().submission <= ended; running_.pop_front()) {
    give_back(running_.front().commands);
  }
  return waited == VK_SUCCESS;
}

}  // namespace relight::backend::vulkan
