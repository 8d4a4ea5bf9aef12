#pragma once

#include <filesystem>

namespace relight::cli {

// Where this program really is, whatever link started it. The keeper and the workers lie beside it.
std::filesystem::path program_folder();

}  // namespace relight::cli
