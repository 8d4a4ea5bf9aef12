#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/folder.h"
#include "common/base/result.h"

namespace relight::checkpoint {

inline constexpr std::string_view kAdapterWeightsFile = "adapter_model.safetensors";

// A PEFT LoRA adapter's adapter_config.json.
struct AdapterConfig {
  // Settings for the modules whose names end with a pattern. The first match wins.
  using Exceptions = std::vector<std::pair<std::string, double>>;

  std::string base_model;  // Empty if it does not say.
  int32_t rank = 0;
  double alpha = 0;
  bool rank_stabilized = false;
  Exceptions ranks;
  Exceptions alphas;

  int32_t rank_of(std::string_view module) const;
  float scale_of(std::string_view module) const;
};

// Fails, by name, on a rank above `max_rank`, an option that is more than plain LoRA, or a weights
// file that is absent or damaged. Whether the tensors fit the model is for the worker to say.
Result<AdapterConfig> read_adapter_config(const Folder& folder, int32_t max_rank);

}  // namespace relight::checkpoint
