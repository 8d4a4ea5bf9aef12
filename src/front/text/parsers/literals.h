#pragma once

// Python's and Gemma's literals as JSON. Nothing is converted to a number on the way, so every
// digit survives.

#include <optional>
#include <string>
#include <string_view>

namespace relight::text {

// A number, True, False or None; JSON's three words pass too.
std::optional<std::string> python_scalar_as_json(std::string_view text);
// A list, tuple or dictionary.
std::optional<std::string> python_container_as_json(std::string_view text);

}  // namespace relight::text
