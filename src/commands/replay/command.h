#pragma once

#include <filesystem>

#include "common/base/result.h"
#include "common/options/flag.h"

namespace relight::replay {

// `relight replay`. Returns 1 if a fault recurs and 0 if none does. Every failure to find out is a
// configuration error, so that a script can tell it from both.
Result<int> run_command(options::Arguments arguments, const std::filesystem::path& program_folder);

}  // namespace relight::replay
