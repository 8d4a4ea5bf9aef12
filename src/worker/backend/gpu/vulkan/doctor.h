#pragma once

#include "common/base/findings.h"

namespace relight::backend {

// Each device and its driver. On those that workers would take, it runs a shader and shares some
// memory.
void examine_vulkan(Findings& findings);

}  // namespace relight::backend
