#pragma once

#include <cstdint>
#include <optional>

#include "common/base/clock.h"

namespace relight::engine {

enum class Outcome : uint8_t { kStop, kLength, kAbort, kError };

// How one choice, or a whole request, spent its time. The clock is the real one: clients wait
// through a paused front too.
struct Timeline {
  int32_t replica = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t generated_tokens = 0;
  int32_t max_tokens = 0;

  Time arrived;
  std::optional<Time> scheduled;
  std::optional<Time> first_output;
  Time last_output;
  Time ended;
};

}  // namespace relight::engine
