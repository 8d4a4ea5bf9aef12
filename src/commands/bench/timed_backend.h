#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "commands/bench/work.h"
#include "worker/backend/backend.h"

namespace relight::bench {

// All of one step's calls to one operation.
struct OperationProfile {
  std::string_view name;
  double seconds = 0;
  Work work;
};

// In order of first call.
using StepProfile = std::vector<OperationProfile>;

// Passes everything on to `inner`, whose operations must be done when they return. After each step
// `profile` describes it.
std::unique_ptr<backend::Backend> make_timed_backend(backend::Backend& inner,
                                                     size_t bytes_per_kv_value,
                                                     StepProfile& profile);

}  // namespace relight::bench
