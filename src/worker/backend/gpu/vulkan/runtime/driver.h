#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <memory>
#include <string_view>
#include <vector>

#include "common/base/result.h"

namespace relight::backend::vulkan {

// clang-format off
#define RELIGHT_VULKAN_CALLS(X) \
  X(vkAllocateCommandBuffers) X(vkAllocateMemory) X(vkBeginCommandBuffer) X(vkBindBufferMemory) \
  X(vkCmdBindPipeline) X(vkCmdCopyBuffer) X(vkCmdDispatch) X(vkCmdFillBuffer) \
  X(vkCmdPipelineBarrier) X(vkCmdPushConstants) X(vkCmdResetQueryPool) X(vkCmdWriteTimestamp) \
  X(vkCreateBuffer) X(vkCreateCommandPool) X(vkCreateComputePipelines) X(vkCreateDevice) \
  X(vkCreatePipelineLayout) X(vkCreateQueryPool) X(vkCreateSemaphore) \
  X(vkCreateShaderModule) X(vkDestroyBuffer) X(vkDestroyCommandPool) X(vkDestroyDevice) \
  X(vkDestroyInstance) X(vkDestroyPipeline) X(vkDestroyPipelineLayout) X(vkDestroyQueryPool) \
  X(vkDestroySemaphore) X(vkDestroyShaderModule) X(vkEndCommandBuffer) \
  X(vkEnumerateDeviceExtensionProperties) \
  X(vkEnumeratePhysicalDevices) X(vkFreeMemory) X(vkGetBufferDeviceAddress) \
  X(vkGetBufferMemoryRequirements) X(vkGetDeviceQueue) X(vkGetMemoryFdKHR) \
  X(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR) \
  X(vkGetPhysicalDeviceExternalBufferProperties) X(vkGetPhysicalDeviceFeatures2) \
  X(vkGetPhysicalDeviceMemoryProperties2) X(vkGetPhysicalDeviceProperties2) \
  X(vkGetPhysicalDeviceQueueFamilyProperties) X(vkGetQueryPoolResults) \
  X(vkGetSemaphoreCounterValue) X(vkMapMemory) X(vkQueueSubmit) X(vkWaitSemaphores)
// clang-format on

// An instance of Vulkan. The loader is opened at run time, so a machine without one can still
// start the worker and be told what to install.
struct Driver {
  static Result<std::shared_ptr<const Driver>> open();

  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  ~Driver();

  VkInstance instance = VK_NULL_HANDLE;
#define RELIGHT_DECLARE_CALL(name) PFN_##name name = nullptr;
  RELIGHT_VULKAN_CALLS(RELIGHT_DECLARE_CALL)
#undef RELIGHT_DECLARE_CALL
};

// "Vulkan cannot <action>: <why>."
Result<void> check(VkResult code, std::string_view action);

// For the calls that are made once for a count, and again for the items.
template <typename Item, typename Call>
std::vector<Item> enumerate(Call call, Item blank = {}) {
  uint32_t count = 0;
  call(&count, static_cast<Item*>(nullptr));
  std::vector<Item> items(count, blank);
  call(&count, items.data());
  items.resize(count);
  return items;
}

}  // namespace relight::backend::vulkan
