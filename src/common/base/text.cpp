#include "common/base/text.h"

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

}  // namespace relight
