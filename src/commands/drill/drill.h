#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "commands/drill/load.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "common/base/result.h"

namespace relight::drill {

// One run of the load, as its clients saw it.
struct Round {
  std::string_view name;
  int32_t streams_open = 0;  // When the fault struck.
  int32_t requests_lost = 0;
  int32_t tokens_changed = 0;
  Duration longest_pause{};
};

// The server's /status, once it says that it serves.
Result<json::object> await_service(const std::string& url);

// Runs the load calmly, and then once for each kind of fault. /status names the processes to
// strike.
Result<std::vector<Round>> run_drill(const Load& load);

}  // namespace relight::drill
