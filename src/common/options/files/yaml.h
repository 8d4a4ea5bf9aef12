#pragma once

#include <filesystem>
#include <string_view>

#include "common/base/json.h"
#include "common/base/result.h"

namespace relight::options {

// Two readings of a mapping from flag names.
struct YamlFlags {
  // A flag's own value stays text, so that the name "3.10" is not 3.1. Those inside a nested
  // mapping have their types.
  json::object written;
  json::object typed;  // As PyYAML reads it, and so vLLM: `no` is false and `1_000` is a number.
};

Result<YamlFlags> read_yaml_flags(const std::filesystem::path& path);

// What a word on a command line means: JSON if it is that, else Python's True and False, else text.
json::value typed_word(std::string_view word);

}  // namespace relight::options
