#pragma once

#include <memory>

#include "common/base/function_ref.h"
#include "common/base/result.h"
#include "worker/backend/device.h"

namespace relight::worker {

using OpenDevice = FunctionRef<Result<std::unique_ptr<backend::Device>>(const backend::Placement&)>;

// The whole of a worker program: it serves the keeper that started it, and returns an exit status.
// The device is opened first, so a standby worker waits with it ready. Run by hand, the program
// says why the device cannot be opened, or else that it is not meant to be run so.
int run(OpenDevice open_device);

}  // namespace relight::worker
