#include "worker/backend/gpu/vulkan/runtime/buffer.h"

#include <fcntl.h>

#include <bit>
#include <utility>

#include "common/base/numeric.h"

namespace relight::backend::vulkan {
namespace {

constexpr VkExternalMemoryHandleTypeFlagBits kHandleType =
    VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT;
// Shaders read whole units of 16 bytes, even where an array ends within one.
constexpr size_t kSizeMultiple = 256;

// Drivers list their quickest types first. The choice must be the same in every worker.
Result<uint32_t> choose_memory_type(const Card& card, uint32_t allowed, Buffer::Use use) {
  constexpr VkMemoryPropertyFlags kMapped =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  const auto suits = [&](const VkMemoryType& type, VkMemoryPropertyFlags mapped) {
    return use == Buffer::kPinned ? (type.propertyFlags & mapped) == mapped
                                  : type.heapIndex == card.heap;
  };
  for (const VkMemoryPropertyFlags mapped :
       {kMapped | VK_MEMORY_PROPERTY_HOST_CACHED_BIT, kMapped}) {
    for (uint32_t i = 0; i < card.memory_types.memoryTypeCount; ++i) {
      if ((allowed >> i & 1) != 0 && suits(card.memory_types.memoryTypes[i], mapped)) return i;
    }
  }
  return configuration_error("{} has no memory that suits a buffer. Update its driver.",
                             card.describe());
}

}  // namespace

Result<std::unique_ptr<Buffer>> Buffer::allocate(OpenCard& card, size_t bytes, Use use) {
  auto buffer = std::make_unique<Buffer>(card);
  TRY(buffer->create(bytes, use, {}));
  return buffer;
}

Result<std::unique_ptr<Buffer>> Buffer::import(OpenCard& card, size_t bytes, int fd) {
  UniqueFd copy(::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  if (!copy) return errno_error("import GPU memory");
  auto buffer = std::make_unique<Buffer>(card);
  TRY(buffer->create(bytes, kExported, std::move(copy)));
  return buffer;
}

Buffer::~Buffer() {
  card_.remove_buffer(on_device);
  card_.vk.vkDestroyBuffer(card_.device, buffer_, nullptr);
  card_.vk.vkFreeMemory(card_.device, memory_, nullptr);
}

Result<UniqueFd> Buffer::export_fd() const {
  const VkMemoryGetFdInfoKHR info{.sType = VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR,
                                  .memory = memory_,
                                  .handleType = kHandleType};
  int fd = -1;
  TRY(check(card_.vk.vkGetMemoryFdKHR(card_.device, &info, &fd), "export GPU memory"));
  return UniqueFd(fd);
}

Result<void> Buffer::create(size_t bytes, Use use, UniqueFd imported) {
  const Driver& vk = card_.vk;
  if (bytes > card_.card.largest_allocation) {
    return configuration_error(
        "One of the model's matrices or buffers takes {:.2f} GiB, and {} allocates at most {:.2f} "
        "GiB at once. Raise --tensor-parallel-size, or lower --max-num-batched-tokens.",
        static_cast<double>(bytes) / kGiB, card_.card.describe(),
        static_cast<double>(card_.card.largest_allocation) / kGiB);
  }
  const VkExternalMemoryBufferCreateInfo external{
      .sType = VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, .handleTypes = kHandleType};
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .pNext = use == kExported ? &external : nullptr,
                                .size = round_up(bytes, kSizeMultiple),
                                .usage = kBufferUsage};
  TRY(check(vk.vkCreateBuffer(card_.device, &info, nullptr, &buffer_), "create a buffer"));
  VkMemoryRequirements needs{};
  vk.vkGetBufferMemoryRequirements(card_.device, buffer_, &needs);

  const VkExportMemoryAllocateInfo exporting{.sType = VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO,
                                             .handleTypes = kHandleType};
  const VkImportMemoryFdInfoKHR importing{.sType = VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR,
                                          .handleType = kHandleType,
                                          .fd = imported.get()};
  VkMemoryAllocateFlagsInfo flags{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                  .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  if (use == kExported) flags.pNext = imported ? static_cast<const void*>(&importing) : &exporting;
  const uint32_t type = TRY(choose_memory_type(card_.card, needs.memoryTypeBits, use));
  const VkMemoryAllocateInfo allocation{.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
                                        .pNext = &flags,
                                        .allocationSize = needs.size,
                                        .memoryTypeIndex = type};
  TRY(check(vk.vkAllocateMemory(card_.device, &allocation, nullptr, &memory_),
            imported ? "import GPU memory" : "allocate a buffer"));
  imported.release();  // It is now the driver's.
  TRY(check(vk.vkBindBufferMemory(card_.device, buffer_, memory_, 0), "bind a buffer"));

  const VkBufferDeviceAddressInfo which{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                        .buffer = buffer_};
  on_device = std::bit_cast<std::byte*>(vk.vkGetBufferDeviceAddress(card_.device, &which));
  card_.add_buffer(on_device, buffer_);
  if (use != kPinned) return {};
  void* mapped = nullptr;
  TRY(check(vk.vkMapMemory(card_.device, memory_, 0, VK_WHOLE_SIZE, 0, &mapped), "map a buffer"));
  on_host = static_cast<std::byte*>(mapped);
  return {};
}

}  // namespace relight::backend::vulkan
