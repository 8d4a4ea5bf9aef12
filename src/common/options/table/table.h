#pragma once

// The one table of settings, in several parts.

#include <optional>
#include <string>
#include <vector>

#include "common/options/flag.h"
#include "common/options/settings.h"

namespace relight::options {

// Settings, and the values that mean something only together with others.
struct Draft {
  struct Speculation {
    std::optional<int32_t> min;
    std::optional<int32_t> max;
  };

  Settings settings;
  Speculation speculation;
  json::object rope_scaling;
  double rope_theta = 0;
  std::string kv_cache_dtype = "auto";
  std::optional<int32_t> local_replicas;
  bool worker_use_ray = false;
  bool replicas_use_ray = false;
};

std::vector<FlagGroup> engine_flags(Draft& draft);
FlagGroup speculation_flags(Draft& draft);
Result<void> finish_speculation(Draft& draft);
std::vector<FlagGroup> server_flags(Draft& draft);
FlagGroup picture_flags(PictureSettings& settings);  // One of the engine's.
// Those that have no effect here, and those that stop start-up.
std::vector<FlagGroup> vllm_only_flags(const Draft& draft);

}  // namespace relight::options
