#pragma once

#include <filesystem>

#include "common/base/result.h"
#include "common/options/flag.h"

namespace relight::drill {

// `relight drill`. Returns 0 if the server kept its promises, and else 1.
Result<int> run_command(options::Arguments arguments, const std::filesystem::path& program_folder);

}  // namespace relight::drill
