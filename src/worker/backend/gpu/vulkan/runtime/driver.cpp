#include "worker/backend/gpu/vulkan/runtime/driver.h"

#include <dlfcn.h>

namespace relight::backend::vulkan {
namespace {

constexpr std::string_view kDriverCure =
    "Install Mesa 25 or later (mesa-vulkan-drivers and libvulkan1; in a container, also pass "
    "--device /dev/dri), or use --device cpu.";

}  // namespace

Result<std::shared_ptr<const Driver>> Driver::open() {
  void* library = ::dlopen("libvulkan.so.1", RTLD_NOW);
  if (library == nullptr) {
    return configuration_error("There is no Vulkan loader here. {}", kDriverCure);
  }
  const auto find =
      reinterpret_cast<PFN_vkGetInstanceProcAddr>(::dlsym(library, "vkGetInstanceProcAddr"));
  const auto create = reinterpret_cast<PFN_vkCreateInstance>(find(nullptr, "vkCreateInstance"));
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pApplicationName = "relight",
                                      .apiVersion = VK_API_VERSION_1_3};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                  .pApplicationInfo = &application};
  VkInstance instance = VK_NULL_HANDLE;
  const VkResult code = create(&info, nullptr, &instance);
  if (code == VK_ERROR_INCOMPATIBLE_DRIVER) {
    return configuration_error("There is no Vulkan driver here. {}", kDriverCure);
  }
  TRY(check(code, "start"));
  auto driver = std::make_shared<Driver>();
  driver->instance = instance;
#define RELIGHT_FIND_CALL(name) driver->name = reinterpret_cast<PFN_##name>(find(instance, #name));
  RELIGHT_VULKAN_CALLS(RELIGHT_FIND_CALL)
#undef RELIGHT_FIND_CALL
  return driver;
}

Driver::~Driver() { vkDestroyInstance(instance, nullptr); }

Result<void> check(VkResult code, std::string_view action) {
  switch (code) {
    case VK_SUCCESS:
      return {};
    case VK_ERROR_OUT_OF_HOST_MEMORY:
      return make_error(ErrorKind::kOutOfMemory, "Vulkan cannot {}: the host is out of memory.",
                        action);
    case VK_ERROR_OUT_OF_DEVICE_MEMORY:
      return make_error(ErrorKind::kOutOfMemory, "Vulkan cannot {}: the card is out of memory.",
                        action);
    case VK_ERROR_DEVICE_LOST:
      return make_error(ErrorKind::kDevice,
                        "Vulkan cannot {}: the device was lost (VK_ERROR_DEVICE_LOST). The "
                        "kernel's log may say why.",
                        action);
    default:
      return make_error(ErrorKind::kDevice, "Vulkan cannot {}: VkResult {}.", action,
                        static_cast<int>(code));
  }
}

}  // namespace relight::backend::vulkan
