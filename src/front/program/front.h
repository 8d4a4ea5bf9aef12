#pragma once

#include <filesystem>

#include "common/base/result.h"

namespace relight::front {

// Does what the edge that started this process asks, until it is killed. It returns only if there
// is no edge to tell of the error.
Error run(const std::filesystem::path& program_folder);

}  // namespace relight::front
