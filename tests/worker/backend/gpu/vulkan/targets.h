#pragma once

#include <string>

#include "tests/worker/backend/targets.h"
#include "worker/backend/gpu/vulkan/runtime/card.h"

namespace relight::backend::test {

// The one that a first worker would take.
vulkan::Card first_card();

// All that it opens is one device, so each shader is compiled once.
Target target_on(const vulkan::Card& card, const std::string& name, DType dtype);

}  // namespace relight::backend::test
