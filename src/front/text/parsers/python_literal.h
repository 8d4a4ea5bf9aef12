#pragma once

#include <optional>
#include <string_view>

#include "common/base/json.h"

namespace relight::text {

// A string, number, list, tuple, dictionary, True, False or None; JSON's three words pass too.
std::optional<json::value> parse_python_literal(std::string_view text);

// What stands between a call's parentheses, if it is all keywords and literals.
std::optional<json::object> parse_python_keywords(std::string_view text);

}  // namespace relight::text
