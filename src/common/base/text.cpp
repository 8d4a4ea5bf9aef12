#include "common/base/text.h"

#include <algorithm>
#include <cctype>
#include <cstdint>

namespace relight {

std::string lower_case(std::string_view text) {
  std::string lower;
  for (const unsigned char letter : text) lower += static_cast<char>(std::tolower(letter));
  return lower;
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    const bool may_escape = text.front() == '%' && text.size() >= 3;
    const auto byte = may_escape ? parse_whole<uint8_t>(text.substr(1, 2), 16) : std::nullopt;
    decoded += byte ? static_cast<char>(*byte) : text.front();
    text.remove_prefix(byte ? 3 : 1);
  }
  return decoded;
}

std::optional<std::string> query_parameter(std::string_view query, std::string_view name) {
  while (!query.empty()) {
    const std::string_view pair = query.substr(0, query.find('&'));
    if (pair.starts_with(name) && pair.substr(name.size()).starts_with('=')) {
      return percent_decode(pair.substr(name.size() + 1));
    }
    query.remove_prefix(std::min(pair.size() + 1, query.size()));
  }
  return std::nullopt;
}

}  // namespace relight
