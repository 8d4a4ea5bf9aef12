#pragma once

#include <optional>
#include <string_view>

namespace relight::text::schema {

// A pattern whose matches all have this format. It is empty for a format that any string has.
std::optional<std::string_view> pattern_of_format(std::string_view format);

}  // namespace relight::text::schema
