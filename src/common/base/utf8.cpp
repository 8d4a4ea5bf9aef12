#include "common/base/utf8.h"

#include <cstddef>

namespace relight {
namespace {

// What a lead byte asks of the bytes after it (Unicode, table 3-7).
struct Lead {
  size_t length = 0;
  unsigned char second_min = 0x80;
  unsigned char second_max = 0xbf;
};

Lead classify(unsigned char byte) {
  if (byte < 0x80) return {1};
  if (byte < 0xc2 || byte > 0xf4) return {0};
  if (byte < 0xe0) return {2};
  if (byte == 0xe0) return {3, 0xa0, 0xbf};
  if (byte == 0xed) return {3, 0x80, 0x9f};
  if (byte < 0xf0) return {3};
  if (byte == 0xf0) return {4, 0x90, 0xbf};
  if (byte == 0xf4) return {4, 0x80, 0x8f};
  return {4};
}

}  // namespace

std::string to_valid_utf8(std::string_view bytes) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const Lead lead = classify(bytes[0]);
    size_t good = 1;
    for (; good < lead.length && good < bytes.size(); ++good) {
      const auto byte = static_cast<unsigned char>(bytes[good]);
      const Lead range = good == 1 ? lead : Lead{};
      if (byte < range.second_min || byte > range.second_max) break;
    }
    text += good == lead.length ? bytes.substr(0, good) : "\xef\xbf\xbd";
    bytes.remove_prefix(good);
  }
  return text;
}

}  // namespace relight
