#pragma once

// Makes Settings from what a user gave. Both functions also read the environment, and set the
// process's log level.

#include <optional>
#include <vector>

#include "common/base/json.h"
#include "common/base/result.h"
#include "common/options/flag.h"
#include "common/options/settings.h"

namespace relight::options {

// `command` has the usage, and any flags beside the server's. Empty if it printed help instead.
Result<std::optional<Settings>> parse_settings(Syntax command, Arguments arguments);

// Likewise for a server, which may have a list of `models`. Empty if it printed help instead.
Result<std::vector<Settings>> parse_served_models(const Syntax& command, Arguments arguments);

// From Python's keyword arguments: {"model": "org/name", "max_model_len": 4096}.
Result<Settings> settings_from_keywords(const json::object& keywords);

// The usage and summary of `relight serve`, which also head docs/flags.md.
Syntax serve_command();

}  // namespace relight::options
