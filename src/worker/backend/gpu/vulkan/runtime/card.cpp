#include "worker/backend/gpu/vulkan/runtime/card.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <span>

#include "common/base/numeric.h"

namespace relight::backend::vulkan {
namespace {

constexpr uint32_t kIntel = 0x8086;
constexpr uint32_t kSharedMemoryBytes = 32768;
constexpr uint32_t kLeastThreads = 256;

struct Properties {
  explicit Properties(const Card& card) {
    base.pNext = &v11;
    v11.pNext = &v12;
    v12.pNext = &v13;
    card.driver->vkGetPhysicalDeviceProperties2(card.handle, &base);
  }
  Properties(const Properties&) = delete;
  Properties& operator=(const Properties&) = delete;

  VkPhysicalDeviceProperties2 base{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceVulkan11Properties v11{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  VkPhysicalDeviceVulkan12Properties v12{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES,
      .driverID = VK_DRIVER_ID_MAX_ENUM};
  VkPhysicalDeviceVulkan13Properties v13{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES};
};

std::set<std::string> extensions_of(const Card& card) {
  const auto listed = enumerate<VkExtensionProperties>([&](uint32_t* count, auto* items) {
    card.driver->vkEnumerateDeviceExtensionProperties(card.handle, nullptr, count, items);
  });
  std::set<std::string> names;
  for (const VkExtensionProperties& extension : listed) names.insert(extension.extensionName);
  return names;
}

// The largest that the shaders' tiles are whole multiples of.
std::optional<MatrixShape> best_matrix_shape(const Card& card) {
  const auto offered = enumerate<VkCooperativeMatrixPropertiesKHR>(
      [&](uint32_t* count, auto* items) {
        card.driver->vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR(card.handle, count, items);
      },
      {.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR,
       .scope = VK_SCOPE_MAX_ENUM_KHR});
  const auto fits = [](uint32_t side) { return side == 8 || side == 16; };
  std::optional<MatrixShape> best;
  for (const VkCooperativeMatrixPropertiesKHR& each : offered) {
    if (each.scope != VK_SCOPE_SUBGROUP_KHR || each.AType != VK_COMPONENT_TYPE_FLOAT16_KHR ||
        each.BType != VK_COMPONENT_TYPE_FLOAT16_KHR ||
        each.CType != VK_COMPONENT_TYPE_FLOAT32_KHR ||
        each.ResultType != VK_COMPONENT_TYPE_FLOAT32_KHR || !fits(each.MSize) ||
        !fits(each.NSize) || !fits(each.KSize)) {
      continue;
    }
    const MatrixShape shape{static_cast<int32_t>(each.MSize), static_cast<int32_t>(each.NSize),
                            static_cast<int32_t>(each.KSize)};
    if (!best || shape.m * shape.n * shape.k > best->m * best->n * best->k) best = shape;
  }
  return best;
}

bool shares_memory(const Card& card) {
  constexpr VkExternalMemoryFeatureFlags kBothWays =
      VK_EXTERNAL_MEMORY_FEATURE_EXPORTABLE_BIT | VK_EXTERNAL_MEMORY_FEATURE_IMPORTABLE_BIT;
  const VkPhysicalDeviceExternalBufferInfo buffer{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_EXTERNAL_BUFFER_INFO,
      .usage = kBufferUsage,
      .handleType = VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT};
  VkExternalBufferProperties answer{.sType = VK_STRUCTURE_TYPE_EXTERNAL_BUFFER_PROPERTIES};
  card.driver->vkGetPhysicalDeviceExternalBufferProperties(card.handle, &buffer, &answer);
  return (answer.externalMemoryProperties.externalMemoryFeatures & kBothWays) == kBothWays;
}

void read_memory(Card& card, const Properties& properties) {
  VkPhysicalDeviceMemoryProperties2 memory{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2};
  card.driver->vkGetPhysicalDeviceMemoryProperties2(card.handle, &memory);
  card.memory_types = memory.memoryProperties;
  const std::span heaps(card.memory_types.memoryHeaps, card.memory_types.memoryHeapCount);
  const auto size_on_card = [](const VkMemoryHeap& heap) {
    return (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) != 0 ? heap.size : 0;
  };
  card.heap = std::ranges::max_element(heaps, {}, size_on_card) - heaps.begin();
  // Shaders may index a buffer with 32 bits.
  card.largest_allocation = std::min<uint64_t>(
      {properties.v11.maxMemoryAllocationSize, properties.v13.maxBufferSize, 4 * kGiB - kMiB});
}

void read_shading(Card& card, const Properties& properties, const Features& features) {
  const VkPhysicalDeviceVulkan13Properties& v13 = properties.v13;
  const bool is_intel = properties.base.properties.vendorID == kIntel;
  // Intel's matrix instructions are 16 wide, and its registers spill at 32.
  card.subgroup = std::clamp(is_intel ? 16U : 32U, v13.minSubgroupSize, v13.maxSubgroupSize);
  card.has_other_subgroups = v13.minSubgroupSize != v13.maxSubgroupSize;
  card.most_threads = std::min(properties.base.properties.limits.maxComputeWorkGroupInvocations,
                               v13.maxComputeWorkgroupSubgroups * card.subgroup);
  card.has_integer_dots = v13.integerDotProduct4x8BitPackedSignedAccelerated != 0;
  // Arc A, whose subgroups may be 8 wide, is reported to be slower with them than without. Lavapipe
  // offers them at 16 lanes too, and then crashes as it compiles them.
  const bool shuns_matrices =
      (is_intel && v13.minSubgroupSize < 16) || (card.is_lavapipe && card.subgroup != 8);
  if (features.matrices.cooperativeMatrix != 0 && card.subgroup >= 8 && !shuns_matrices) {
    card.matrices = best_matrix_shape(card);
  }
}

void find_lacks(Card& card, const Properties& properties, Features& features,
                const std::set<std::string>& extensions) {
  constexpr VkSubgroupFeatureFlags kSubgroupOperations =
      VK_SUBGROUP_FEATURE_ARITHMETIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
  const VkPhysicalDeviceLimits& limits = properties.base.properties.limits;
  const auto need = [&](bool has, const char* what) {
    if (!has) card.lacks.emplace_back(what);
  };
  for (const auto& [name, flag] : features.required()) need(*flag != 0, name);
  need(extensions.contains(VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME) && shares_memory(card),
       VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME);
  need(properties.v12.shaderSignedZeroInfNanPreserveFloat32 != 0,
       "shaderSignedZeroInfNanPreserveFloat32");
  need((properties.v11.subgroupSupportedOperations & kSubgroupOperations) == kSubgroupOperations,
       "subgroup arithmetic and shuffles");
  need(card.subgroup >= 4 && card.subgroup <= 64, "subgroups of 4 to 64");
  need(limits.maxPushConstantsSize >= kPushConstantBytes, "256 bytes of push constants");
  need(limits.maxComputeSharedMemorySize >= kSharedMemoryBytes, "32 KiB of shared memory");
  need(limits.maxComputeWorkGroupInvocations >= kLeastThreads, "workgroups of 256");
}

Card::Kind kind_of(VkPhysicalDeviceType type) {
  if (type == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) return Card::kDiscrete;
  return type == VK_PHYSICAL_DEVICE_TYPE_CPU ? Card::kSoftware : Card::kIntegrated;
}

void examine(Card& card) {
  VkPhysicalDeviceProperties2 basics{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  card.driver->vkGetPhysicalDeviceProperties2(card.handle, &basics);
  card.name = basics.properties.deviceName;
  card.kind = kind_of(basics.properties.deviceType);
  if (basics.properties.apiVersion < VK_API_VERSION_1_3) {
    card.lacks = {"Vulkan 1.3"};
    return;
  }
  const Properties properties(card);
  const std::set<std::string> extensions = extensions_of(card);
  Features features(extensions.contains(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME));
  card.driver->vkGetPhysicalDeviceFeatures2(card.handle, &features.base);
  std::ranges::copy(properties.v11.deviceUUID, card.uuid.begin());
  card.driver_name = fmt::format("{} {}", properties.v12.driverName, properties.v12.driverInfo);
  card.is_lavapipe = properties.v12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
  card.prefers_small_work = card.is_lavapipe || card.kind == Card::kSoftware;
  card.reports_budget = extensions.contains(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  if (const VkPhysicalDeviceLimits& limits = basics.properties.limits;
      limits.timestampComputeAndGraphics != 0) {
    card.seconds_per_tick = limits.timestampPeriod * 1e-9;
  }
  read_memory(card, properties);
  read_shading(card, properties, features);
  find_lacks(card, properties, features, extensions);
}

}  // namespace

int64_t Card::offered_memory() const {
  if (!reports_budget) return memory();
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  VkPhysicalDeviceMemoryProperties2 properties{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2, .pNext = &budget};
  driver->vkGetPhysicalDeviceMemoryProperties2(handle, &properties);
  return static_cast<int64_t>(budget.heapBudget[heap]) -
         static_cast<int64_t>(budget.heapUsage[heap]);
}

std::string Card::describe() const {
  constexpr std::array kKinds = {"", "integrated, ", "software, "};
  return fmt::format("{} (Vulkan device {}, {}{:.0f} GiB)", name, index, kKinds[kind],
                     static_cast<double>(memory()) / kGiB);
}

Result<void> Card::check_usable() const {
  if (lacks.empty()) return {};
  return configuration_error(
      "{} (Vulkan device {}) lacks {}. Update its driver to Mesa 25 or later, choose another with "
      "RELIGHT_VULKAN_DEVICES, or use --device cpu.",
      name, index, fmt::join(lacks, ", "));
}

Features::Features(bool with_matrices) {
  base.pNext = &v11;
  v11.pNext = &v12;
  v12.pNext = &v13;
  if (with_matrices) v13.pNext = &matrices;
}

std::vector<Features::Named> Features::required() {
  return {{"shaderInt64", &base.features.shaderInt64},
          {"storageBuffer16BitAccess", &v11.storageBuffer16BitAccess},
          {"storageBuffer8BitAccess", &v12.storageBuffer8BitAccess},
          {"shaderFloat16", &v12.shaderFloat16},
          {"scalarBlockLayout", &v12.scalarBlockLayout},
          {"timelineSemaphore", &v12.timelineSemaphore},
          {"bufferDeviceAddress", &v12.bufferDeviceAddress},
          {"vulkanMemoryModel", &v12.vulkanMemoryModel},
          {"vulkanMemoryModelDeviceScope", &v12.vulkanMemoryModelDeviceScope},
          {"subgroupSizeControl", &v13.subgroupSizeControl},
          {"computeFullSubgroups", &v13.computeFullSubgroups},
          {"shaderIntegerDotProduct", &v13.shaderIntegerDotProduct},
          {"maintenance4", &v13.maintenance4}};
}

Result<std::vector<Card>> list_cards() {
  const std::shared_ptr<const Driver> driver = TRY(Driver::open());
  const auto handles = enumerate<VkPhysicalDevice>([&](uint32_t* count, auto* items) {
    driver->vkEnumeratePhysicalDevices(driver->instance, count, items);
  });
  std::vector<Card> cards;
  for (VkPhysicalDevice handle : handles) {
    cards.push_back(
        {.driver = driver, .handle = handle, .index = static_cast<int32_t>(cards.size())});
    examine(cards.back());
  }
  return cards;
}

}  // namespace relight::backend::vulkan
