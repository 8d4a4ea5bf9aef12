#pragma once

#include <filesystem>

namespace relight::cli {

// Where this program really is, whatever link started it. The keeper and the workers lie beside it.
std::filesystem::path program_folder();

// The path that started this program, which may lead through a link to another release by now.
std::filesystem::path program_as_started();

}  // namespace relight::cli
