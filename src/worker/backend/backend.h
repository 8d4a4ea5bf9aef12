#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "common/base/result.h"
#include "worker/backend/adapter_storage.h"
#include "worker/backend/cache_layout.h"
#include "worker/backend/cache_storage.h"
#include "worker/backend/operations.h"
#include "worker/backend/step_runner.h"
#include "worker/backend/weight_storage.h"

namespace relight::backend {

struct DeviceUsage {
  std::string description;  // For people: "CPU (AVX-512, 2 threads)".
  int64_t weight_bytes = 0;
  int64_t buffer_bytes = 0;
  int64_t bytes_left = 0;  // Of the budget, not counting KV.
  bool overlaps_steps = false;
};

// All that a model needs of a device: a few interfaces, which draw on one memory budget.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual WeightStorage& weights() = 0;
  virtual AdapterStorage& adapters() = 0;
  virtual CacheStorage& caches() = 0;  // After finish_loading.
  virtual StepRunner& steps() = 0;
  virtual Operations operations() = 0;

  virtual Result<Activations> allocate_activations(int32_t width) = 0;
  // Allocates what the operations need for the loaded weights, and makes those read-only. It is
  // called again after adapters are loaded or unloaded. `stages` is the whole pipeline's.
  virtual Result<void> finish_loading(std::span<const CacheNeeds> stages) = 0;

  virtual DeviceUsage usage() const = 0;
};

}  // namespace relight::backend
