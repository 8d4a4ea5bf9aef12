#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "worker/backend/gpu/vulkan/runtime/driver.h"

namespace relight::backend::vulkan {

// Of a product of cooperative matrices: [m, k] times [k, n].
struct MatrixShape {
  int32_t m = 0;
  int32_t n = 0;
  int32_t k = 0;
};

// What a driver says of one of its devices.
struct Card {
  enum Kind : uint8_t { kDiscrete, kIntegrated, kSoftware };  // The best first.

  std::shared_ptr<const Driver> driver;
  VkPhysicalDevice handle = VK_NULL_HANDLE;
  int32_t index = 0;  // In the loader's list, which RELIGHT_VULKAN_DEVICES counts by.
  std::array<uint8_t, VK_UUID_SIZE> uuid{};
  std::string name;
  std::string driver_name;
  Kind kind = kDiscrete;
  bool is_lavapipe = false;
  std::vector<std::string> lacks;  // What Relight needs, and this does not have.

  VkPhysicalDeviceMemoryProperties memory_types{};
  uint32_t heap = 0;  // The largest that is on the card.
  int64_t largest_allocation = 0;
  bool reports_budget = false;

  int32_t subgroup = 0;  // The width at which every shader runs.
  bool has_other_subgroups = false;
  int32_t most_threads = 0;             // Of a workgroup.
  std::optional<MatrixShape> matrices;  // Of float16, with float32 sums.
  bool has_integer_dots = false;        // Quicker ones than floats.
  // Small tiles and short submissions, as suit a device that compiles and runs on the CPU.
  bool prefers_small_work = false;
  double seconds_per_tick = 0;  // Of its clock, if every queue can read that.

  int64_t memory() const { return static_cast<int64_t>(memory_types.memoryHeaps[heap].size); }
  // What the driver would let this process take now.
  int64_t offered_memory() const;
  std::string describe() const;
  // Fails, with the cure, if it lacks anything.
  Result<void> check_usable() const;
};

// The usage of every buffer.
inline constexpr VkBufferUsageFlags kBufferUsage =
    VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT |
    VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
inline constexpr uint32_t kPushConstantBytes = 256;

// The features that shaders use, as one chain.
struct Features {
  explicit Features(bool with_matrices);
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;

  struct Named {
    const char* name;
    VkBool32* flag;
  };
  std::vector<Named> required();

  VkPhysicalDeviceFeatures2 base{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  VkPhysicalDeviceVulkan11Features v11{.sType =
                                           VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceVulkan12Features v12{.sType =
                                           VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan13Features v13{.sType =
                                           VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES};
  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
};

// All that the loader lists, usable or not. It creates no device.
Result<std::vector<Card>> list_cards();

}  // namespace relight::backend::vulkan
