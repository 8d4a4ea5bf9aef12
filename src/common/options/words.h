#pragma once

// Small operations on the words of a command line.

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace relight::options {

// Without empty parts.
std::vector<std::string_view> split(std::string_view text, char separator);

std::string lower_case(std::string_view text);

// "a, b or c"
std::string join_with_or(const std::vector<std::string_view>& words);

// true, yes, on and 1, or their opposites, in any case.
std::optional<bool> parse_bool(std::string_view text);

// " Did you mean X?" if one of `known` is close to `word`; otherwise empty.
std::string suggestion(std::string_view word, const std::vector<std::string_view>& known);

// A number that is all of `text`. An integer may be given a base.
template <typename T>
std::optional<T> parse_whole(std::string_view text, auto... base) {
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, value, base...);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

}  // namespace relight::options
