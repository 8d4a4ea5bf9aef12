// Stands between a worker and the loader that RELIGHT_TEST_LOADER names. It shows lavapipe as a
// discrete card, and fails as one does when a file appears in the folder RELIGHT_TEST_FAULTS:
//
//   lost     every submission returns VK_ERROR_DEVICE_LOST
//   dropped  every submission is signalled, and none is run
//   reset    as lost, and the memory that the keeper holds is wiped

#define VK_NO_PROTOTYPES
#include <dlfcn.h>
#include <unistd.h>
#include <vulkan/vulkan_core.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <string_view>

namespace {

VkInstance last_instance = VK_NULL_HANDLE;
VkDevice last_device = VK_NULL_HANDLE;
std::map<VkDeviceMemory, VkDeviceSize> allocations;

PFN_vkVoidFunction find_real(VkInstance instance, const char* name) {
  static const auto find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(
      ::dlsym(::dlopen(std::getenv("RELIGHT_TEST_LOADER"), RTLD_NOW | RTLD_DEEPBIND),
              "vkGetInstanceProcAddr"));
  return find(instance, name);
}
#define REAL(name) reinterpret_cast<PFN_##name>(find_real(last_instance, #name))

// Only one process gets each.
bool take_fault(const char* name) {
  return ::unlink((std::string(std::getenv("RELIGHT_TEST_FAULTS")) + "/" + name).c_str()) == 0;
}

void get_properties(VkPhysicalDevice card, VkPhysicalDeviceProperties2* properties) {
  REAL(vkGetPhysicalDeviceProperties2)(card, properties);
  properties->properties.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

VkResult allocate(VkDevice device, const VkMemoryAllocateInfo* info,
                  const VkAllocationCallbacks* callbacks, VkDeviceMemory* memory) {
  const VkResult result = REAL(vkAllocateMemory)(device, info, callbacks, memory);
  last_device = device;
  allocations.erase(*memory);
  for (auto* next = static_cast<const VkBaseInStructure*>(info->pNext); next != nullptr;
       next = next->pNext) {
    if (next->sType == VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR)
      allocations[*memory] = info->allocationSize;
  }
  return result;
}

void wipe_imported_memory() {
  for (const auto& [memory, size] : allocations) {
    void* bytes = nullptr;
    REAL(vkMapMemory)(last_device, memory, 0, size, 0, &bytes);
    std::memset(bytes, 0, size);
  }
}

VkResult submit(VkQueue queue, uint32_t count, const VkSubmitInfo* work, VkFence fence) {
  static bool is_lost = false;
  static bool drops = false;
  if (take_fault("reset")) {
    REAL(vkQueueWaitIdle)(queue);
    wipe_imported_memory();
    is_lost = true;
  }
  is_lost = is_lost || take_fault("lost");
  drops = drops || take_fault("dropped");
  if (is_lost) return VK_ERROR_DEVICE_LOST;
  VkSubmitInfo passed = *work;
  if (drops) passed.commandBufferCount = 0;
  return REAL(vkQueueSubmit)(queue, count, &passed, fence);
}

}  // namespace

extern "C" [[gnu::visibility("default")]] PFN_vkVoidFunction vkGetInstanceProcAddr(
    VkInstance instance, const char* name) {
  last_instance = instance;
  const std::string_view wanted = name;
  if (wanted == "vkGetPhysicalDeviceProperties2")
    return reinterpret_cast<PFN_vkVoidFunction>(get_properties);
  if (wanted == "vkAllocateMemory") return reinterpret_cast<PFN_vkVoidFunction>(allocate);
  if (wanted == "vkQueueSubmit") return reinterpret_cast<PFN_vkVoidFunction>(submit);
  return find_real(instance, name);
}
