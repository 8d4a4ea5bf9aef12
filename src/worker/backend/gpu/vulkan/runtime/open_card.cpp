#include "worker/backend/gpu/vulkan/runtime/open_card.h"

#include <algorithm>
#include <span>

#include "common/base/check.h"
#include "worker/backend/gpu/vulkan/runtime/spirv.h"

namespace relight::backend::vulkan {

Result<std::unique_ptr<OpenCard>> OpenCard::open(const Card& card) {
  auto opened = std::make_unique<OpenCard>(card);
  TRY(opened->create_device());
  const VkPushConstantRange range{VK_SHADER_STAGE_COMPUTE_BIT, 0, kPushConstantBytes};
  const VkPipelineLayoutCreateInfo info{.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                        .pushConstantRangeCount = 1,
                                        .pPushConstantRanges = &range};
  TRY(check(opened->vk.vkCreatePipelineLayout(opened->device, &info, nullptr, &opened->layout),
            "open the card"));
  return opened;
}

OpenCard::~OpenCard() {
  if (device == VK_NULL_HANDLE) return;
  for (const auto& [kernel, pipeline] : pipelines_) vk.vkDestroyPipeline(device, pipeline, nullptr);
  vk.vkDestroyPipelineLayout(device, layout, nullptr);
  vk.vkDestroyDevice(device, nullptr);
}

Result<void> OpenCard::create_device() {
  const auto families = enumerate<VkQueueFamilyProperties>([&](uint32_t* count, auto* items) {
    vk.vkGetPhysicalDeviceQueueFamilyProperties(card.handle, count, items);
  });
  // One without graphics does not hold up a desktop on the same card.
  const auto fitness = [](const VkQueueFamilyProperties& family) {
    if ((family.queueFlags & VK_QUEUE_COMPUTE_BIT) == 0) return 0;
    return (family.queueFlags & VK_QUEUE_GRAPHICS_BIT) == 0 ? 2 : 1;
  };
  queue_family = std::ranges::max_element(families, {}, fitness) - families.begin();
  const std::array priorities = {1.0F, 1.0F};
  const VkDeviceQueueCreateInfo queues{
      .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
      .queueFamilyIndex = queue_family,
      .queueCount = std::min(families[queue_family].queueCount, 2U),
      .pQueuePriorities = priorities.data()};

  Features features(card.matrices.has_value());
  for (const auto& [name, flag] : features.required()) *flag = VK_TRUE;
  features.matrices.cooperativeMatrix = VK_TRUE;
  const std::array<const char*, 2> extensions = {VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME,
                                                 VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = &features.base,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queues,
                                .enabledExtensionCount = card.matrices ? 2U : 1U,
                                .ppEnabledExtensionNames = extensions.data()};
  TRY(check(vk.vkCreateDevice(card.handle, &info, nullptr, &device), "open the card"));
  for (uint32_t lane = 0; lane < queues_.size(); ++lane) {
    vk.vkGetDeviceQueue(device, queue_family, lane % queues.queueCount, &queues_[lane]);
  }
  return {};
}

Result<VkPipeline> OpenCard::pipeline(const Kernel& kernel) {
  const std::scoped_lock lock(pipeline_mutex_);
  VkPipeline& pipeline = pipelines_[kernel];
  if (pipeline == VK_NULL_HANDLE) pipeline = TRY(compile(kernel));
  return pipeline;
}

Result<VkPipeline> OpenCard::compile(const Kernel& kernel) const {
  const std::string action = fmt::format("compile the shader {}", kernel.shader);
  const std::span<const uint32_t> code = spirv_of(kernel.shader);
  const VkShaderModuleCreateInfo source{.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                        .codeSize = code.size_bytes(),
                                        .pCode = code.data()};
  VkShaderModule module = VK_NULL_HANDLE;
  TRY(check(vk.vkCreateShaderModule(device, &source, nullptr, &module), action));

  constexpr uint32_t kIsLavapipeId = 100;  // See shaders/include/common.glsl.
  std::vector<int32_t> values = {kernel.threads, card.subgroup};
  values.insert(values.end(), kernel.constants.begin(), kernel.constants.end());
  std::vector<VkSpecializationMapEntry> entries(values.size());
  for (uint32_t id = 0; id < entries.size(); ++id) entries[id] = {id, 4 * id, sizeof(int32_t)};
  entries.push_back({kIsLavapipeId, static_cast<uint32_t>(4 * values.size()), sizeof(int32_t)});
  values.push_back(card.is_lavapipe);
  const VkSpecializationInfo constants{static_cast<uint32_t>(entries.size()), entries.data(),
                                       values.size() * sizeof(int32_t), values.data()};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo width{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = static_cast<uint32_t>(card.subgroup)};
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = card.has_other_subgroups ? &width : nullptr,
                .flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module,
                .pName = "main",
                .pSpecializationInfo = &constants},
      .layout = layout};
  VkPipeline pipeline = VK_NULL_HANDLE;
  const VkResult created =
      vk.vkCreateComputePipelines(device, VK_NULL_HANDLE, 1, &info, nullptr, &pipeline);
  vk.vkDestroyShaderModule(device, module, nullptr);
  TRY(check(created, action));
  return pipeline;
}

Result<void> OpenCard::submit(Lane lane, const VkSubmitInfo& work) {
  const std::scoped_lock lock(queue_mutex_);
  return check(vk.vkQueueSubmit(queues_[static_cast<size_t>(lane)], 1, &work, VK_NULL_HANDLE),
               "start its work");
}

void OpenCard::add_buffer(const void* start, VkBuffer buffer) {
  const std::scoped_lock lock(buffer_mutex_);
  buffers_[reinterpret_cast<uintptr_t>(start)] = buffer;
}

void OpenCard::remove_buffer(const void* start) {
  const std::scoped_lock lock(buffer_mutex_);
  buffers_.erase(reinterpret_cast<uintptr_t>(start));
}

BufferPlace OpenCard::place_of(const void* address) {
  const std::scoped_lock lock(buffer_mutex_);
  const auto after = buffers_.upper_bound(reinterpret_cast<uintptr_t>(address));
  RELIGHT_CHECK(after != buffers_.begin());
  const auto& [start, buffer] = *std::prev(after);
  return {buffer, reinterpret_cast<uintptr_t>(address) - start};
}

}  // namespace relight::backend::vulkan
