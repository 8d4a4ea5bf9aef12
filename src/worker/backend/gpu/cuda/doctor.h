#pragma once

#include "common/base/findings.h"

namespace relight::backend {

// The driver, the libraries and each card, on which it runs a kernel and shares some memory.
void examine_cuda(Findings& findings);

}  // namespace relight::backend
