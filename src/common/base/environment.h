#pragma once

#include <cstdlib>
#include <optional>
#include <string>

namespace relight {

// An empty variable counts as unset, as templates for containers often leave one.
inline std::optional<std::string> environment_variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

}  // namespace relight
