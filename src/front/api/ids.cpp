#include "front/api/ids.h"

#include <openssl/rand.h>

#include <cstdint>
#include <ctime>
#include <string_view>

#include "common/base/check.h"
#include "front/api/journal.h"

namespace relight::api {

std::string random_hex(size_t digits) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text(digits, '\0');
  if (Journal* journal = Journal::current()) {
    text = journal->draw(digits);
  } else {
    const int filled =
        RAND_bytes(reinterpret_cast<uint8_t*>(text.data()), static_cast<int>(digits));
    RELIGHT_CHECK(filled == 1);
  }
  for (char& digit : text) digit = kDigits[static_cast<uint8_t>(digit) % kDigits.size()];
  return text;
}

int64_t unix_time() {
  const Journal* journal = Journal::current();
  return journal != nullptr ? journal->link().unix_time : std::time(nullptr);
}

}  // namespace relight::api
