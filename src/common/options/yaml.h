#pragma once

#include <filesystem>
#include <string_view>

#include "common/base/json.h"
#include "common/base/result.h"

namespace relight::options {

// A mapping from flag names. A flag's own value stays text, so that the name "3.10" is not 3.1;
// values inside a nested mapping get their types.
Result<json::object> read_yaml_flags(const std::filesystem::path& path);

// What an unquoted word means: JSON if it is that, else Python's True and False, else text.
json::value typed_scalar(std::string_view word);

}  // namespace relight::options
