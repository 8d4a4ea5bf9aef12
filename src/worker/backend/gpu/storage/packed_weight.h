#pragma once

#include <cstdint>

#include "worker/backend/gpu/storage/buffers.h"
#include "worker/backend/weight_storage.h"

namespace relight::backend::gpu {

struct PackedWeight final : Weight {
  // For experts, it has no values: only the widest shape, and any one's input order and bias.
  Matrix matrix;
  WeightUse use = WeightUse::kLinear;
  int32_t experts = 0;
  DeviceBuffer expert_table;  // A Matrix for each.

  int32_t outputs() const { return use == WeightUse::kGated ? matrix.rows / 2 : matrix.rows; }
};

inline const PackedWeight& packed(const Weight& weight) {
  return static_cast<const PackedWeight&>(weight);
}

}  // namespace relight::backend::gpu
