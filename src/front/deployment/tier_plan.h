#pragma once

// What goes to host memory and to disk, and how much.

#include "common/base/result.h"
#include "common/options/settings.h"
#include "common/protocol/setup.h"
#include "front/core/replica.h"
#include "front/deployment/served_model.h"

namespace relight::engine {

// Fills in the `tiers` of both configs, which are otherwise complete. With --kv-cache-dir it also
// sets `replica.hash_seed` to the secret there, which it makes if there is none.
Result<void> plan_tiers(const options::Settings& settings, const ServedModel& model,
                        core::ReplicaConfig& replica, protocol::WorkerConfig& worker);

// Whether the flags leave room for the largest thing that must be copied whole.
Result<void> check_tiers_fit(const core::TierPolicy& policy, const CacheShape& shape,
                             const protocol::Inventory& inventory);

}  // namespace relight::engine
