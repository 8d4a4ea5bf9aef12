#pragma once

#include <cstdint>
#include <string>

#include "common/base/result.h"
#include "worker/backend/gpu/cuda/kernels/views.h"
#include "worker/backend/gpu/cuda/runtime/libraries.h"
#include "worker/backend/gpu/plan/budget.h"

namespace relight::backend::cuda {

inline constexpr Allowances kAllowances{.worker = 1024 * kMiB, .standby = 640 * kMiB};
inline constexpr int64_t kNcclAllowance = 1024 * kMiB;

struct Card {
  int32_t ordinal = 0;  // Among those that CUDA_VISIBLE_DEVICES leaves.
  std::string name;
  int32_t capability = 0;  // 90 for compute capability 9.0.
  int32_t multiprocessors = 0;
  int64_t memory = 0;
  DriverLibrary driver;

  bool has_fp8_products() const { return capability >= 89; }
  bool is_hopper() const { return capability == 90; }
  std::string describe() const;
};

// The newest CUDA that the driver runs, such as 12020 for 12.2. It fails unless that will do.
Result<int32_t> driver_version();

// At least one.
Result<int32_t> count_cards();

// Fails, with the cure, if Relight cannot use this card. It creates no context.
Result<Card> find_card(int32_t ordinal);

}  // namespace relight::backend::cuda
