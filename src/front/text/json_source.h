#pragma once

// Reads valid JSON as the text that it came in. Parsing rounds numbers, and a tool's arguments must
// keep every digit.

#include <string>
#include <string_view>
#include <vector>

#include "common/base/function_ref.h"

namespace relight::text {

// The last member of that name, which is the one that parsing keeps. Empty if there is none.
std::string_view member_source(std::string_view object, std::string_view name);

std::vector<std::string_view> item_sources(std::string_view array);

// The same JSON, with what `rewrite` gives in place of each number.
std::string rewrite_numbers(std::string_view source,
                            FunctionRef<std::string(std::string_view)> rewrite);

}  // namespace relight::text
