#pragma once

// Which cards a host's workers take.

#include <vector>

#include "worker/backend/gpu/vulkan/runtime/card.h"

namespace relight::backend::vulkan {

// In the order that workers take them: those that RELIGHT_VULKAN_DEVICES names, or else all usable
// ones of the best kind. They lack the features that RELIGHT_VULKAN_WITHOUT names. At least one.
Result<std::vector<Card>> choose_cards(const std::vector<Card>& listed);

// Any number of workers share a software device.
Result<Card> card_of_worker(const std::vector<Card>& chosen, int32_t index, int32_t workers);

}  // namespace relight::backend::vulkan
