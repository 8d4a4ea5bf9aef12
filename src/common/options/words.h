#pragma once

// Small operations on the words of a command line.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace relight::options {

// Without empty parts.
std::vector<std::string_view> split(std::string_view text, char separator);

// "a, b or c"
std::string join_with_or(const std::vector<std::string_view>& words);

// true, yes, on and 1, or their opposites, in any case.
std::optional<bool> parse_bool(std::string_view text);

// " Did you mean X?" if one of `known` is close to `word`; otherwise empty.
std::string suggestion(std::string_view word, const std::vector<std::string_view>& known);

}  // namespace relight::options
