#pragma once

#include <memory>

#include "common/base/result.h"
#include "worker/backend/device.h"
#include "worker/backend/gpu/vulkan/runtime/card.h"

namespace relight::backend {

// The device must outlive its back ends.
Result<std::unique_ptr<Device>> open_vulkan_device(const Placement& placement);
// `sharers` workers divide its memory, unless it is discrete.
Result<std::unique_ptr<Device>> open_vulkan_card(const vulkan::Card& card, int32_t sharers = 1);

// Whether there is a discrete card that Relight can use. It is quick, and opens none.
Result<void> probe_vulkan();

}  // namespace relight::backend
