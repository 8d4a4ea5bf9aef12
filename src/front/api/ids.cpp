#include "front/api/ids.h"

#include <ctime>
#include <random>
#include <string_view>

namespace relight::api {

std::string random_hex(size_t digits) {
  thread_local std::mt19937_64 generator = [] {
    std::random_device device;
    std::seed_seq seed{device(), device(), device(), device()};
    return std::mt19937_64(seed);
  }();
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text(digits, '0');
  for (char& digit : text) digit = kDigits[generator() % kDigits.size()];
  return text;
}

int64_t unix_time() { return std::time(nullptr); }

}  // namespace relight::api
