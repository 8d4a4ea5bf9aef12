#pragma once

#include <cstdint>

#include "common/base/result.h"
#include "worker/backend/cache_storage.h"
#include "worker/backend/step_runner.h"
#include "worker/loop/steps/slot_table.h"
#include "worker/models/model.h"

namespace relight::worker {

// Runs a fixed text, and returns a digest of what that leaves in this rank's cache. It changes with
// whatever changes how blocks are computed or laid out, be that an upgrade, the processor or a
// driver, and with nothing else: so files outlive the upgrades that they can.
//
// All ranks call it together. It overwrites the first blocks of the pool.
Result<uint64_t> measure_arithmetic(backend::StepRunner& steps, backend::CacheStorage& caches,
                                    models::Model& model, const Limits& limits);

}  // namespace relight::worker
