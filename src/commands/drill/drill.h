#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "commands/drill/load.h"
#include "common/base/clock.h"
#include "common/base/result.h"
#include "front/engine/engine.h"

namespace relight::drill {

// One run of the load, as its clients saw it.
struct Round {
  std::string_view name;
  int32_t streams_open = 0;  // When the fault struck.
  int32_t requests_lost = 0;
  int32_t tokens_changed = 0;
  Duration longest_pause{};
};

// Runs the load calmly, and then once for each kind of fault. The load goes through HTTP, and the
// engine, which must be ready, is asked only for the ids of its processes and for its health.
Result<std::vector<Round>> run_drill(const engine::Engine& engine, const Load& load);

}  // namespace relight::drill
