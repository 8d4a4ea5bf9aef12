#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace relight {

// Of ASCII's letters only.
std::string lower_case(std::string_view text);

// Undoes a URL's escapes. A percent sign without two hexadecimal digits stays as it is.
std::string percent_decode(std::string_view text);

// Of the first "name=value" in a URL's query, with its escapes undone.
std::optional<std::string> query_parameter(std::string_view query, std::string_view name);

// A number that is all of `text`. An integer may be given a base.
template <typename T>
std::optional<T> parse_whole(std::string_view text, auto... base) {
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, value, base...);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

}  // namespace relight
