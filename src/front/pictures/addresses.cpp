#include "front/pictures/addresses.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <span>

namespace relight::pictures {
namespace {

using AddressBytes = std::array<uint8_t, 16>;

struct Prefix {
  AddressBytes bytes;
  int bits;

  bool covers(std::span<const uint8_t> address) const {
    const int whole = bits / 8;
    return std::equal(bytes.begin(), bytes.begin() + whole, address.begin()) &&
           (bits % 8 == 0 || (address[whole] ^ bytes[whole]) >> (8 - bits % 8) == 0);
  }
};

// What IANA sets aside, and the one address outside that at which a cloud serves its own machines.
constexpr Prefix kSpecialV4[] = {{{0}, 8},
                                 {{10}, 8},
                                 {{100, 64}, 10},
                                 {{127}, 8},
                                 {{169, 254}, 16},
                                 {{172, 16}, 12},
                                 {{192, 0, 0}, 24},
                                 {{192, 0, 2}, 24},
                                 {{192, 168}, 16},
                                 {{192, 88, 99}, 24},
                                 {{198, 18}, 15},
                                 {{198, 51, 100}, 24},
                                 {{203, 0, 113}, 24},
                                 {{224}, 3},
                                 {{168, 63, 129, 16}, 32}};

constexpr Prefix kGlobalV6{{0x20}, 3};
// Teredo and 6to4 carry IPv4 addresses, and the other two are for documentation.
constexpr Prefix kSpecialV6[] = {
    {{0x20, 0x01}, 23}, {{0x20, 0x02}, 16}, {{0x20, 0x01, 0x0d, 0xb8}, 32}, {{0x3f, 0xff}, 20}};
// How a network that has only IPv6 reaches IPv4.
constexpr Prefix kTranslatedV4{{0, 0x64, 0xff, 0x9b}, 96};

bool is_outside(std::span<const Prefix> prefixes, std::span<const uint8_t> address) {
  return std::ranges::none_of(prefixes,
                              [&](const Prefix& prefix) { return prefix.covers(address); });
}

}  // namespace

bool is_public_address(const std::string& address) {
  AddressBytes bytes{};
  if (::inet_pton(AF_INET, address.c_str(), bytes.data()) == 1)
    return is_outside(kSpecialV4, bytes);
  if (::inet_pton(AF_INET6, address.c_str(), bytes.data()) != 1) return false;
  if (kTranslatedV4.covers(bytes)) return is_outside(kSpecialV4, std::span(bytes).last(4));
  return kGlobalV6.covers(bytes) && is_outside(kSpecialV6, bytes);
}

std::vector<std::string> resolve_host(const std::string& host) {
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  if (::getaddrinfo(host.c_str(), nullptr, &wanted, &found) != 0) return {};
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, ::freeaddrinfo);
  std::vector<std::string> addresses;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    if (::getnameinfo(each->ai_addr, each->ai_addrlen, text.data(), text.size(), nullptr, 0,
                      NI_NUMERICHOST) == 0) {
      addresses.emplace_back(text.data());
    }
  }
  return addresses;
}

}  // namespace relight::pictures
