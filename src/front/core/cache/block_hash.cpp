#include "front/core/cache/block_hash.h"

#include <algorithm>
#include <bit>

namespace relight::core {
namespace {

struct SipState {
  uint64_t v0, v1, v2, v3;

  void mix(int rounds) {
    for (int i = 0; i < rounds; ++i) {
      v0 += v1;
      v2 += v3;
      v1 = std::rotl(v1, 13) ^ v0;
      v3 = std::rotl(v3, 16) ^ v2;
      v0 = std::rotl(v0, 32);
      v2 += v1;
      v0 += v3;
      v1 = std::rotl(v1, 17) ^ v2;
      v3 = std::rotl(v3, 21) ^ v0;
      v2 = std::rotl(v2, 32);
    }
  }

  void absorb(uint64_t word) {
    v3 ^= word;
    mix(2);
    v0 ^= word;
  }

  uint64_t squeeze() {
    mix(4);
    return v0 ^ v1 ^ v2 ^ v3;
  }
};

uint64_t word_of(std::span<const std::byte> bytes) {
  static_assert(std::endian::native == std::endian::little);
  uint64_t word = 0;
  std::ranges::copy(bytes, reinterpret_cast<std::byte*>(&word));
  return word;
}

}  // namespace

BlockHash sip_hash(const BlockHash& key, std::span<const std::byte> message) {
  SipState state{key.low ^ 0x736f6d6570736575, key.high ^ 0x646f72616e646f6d ^ 0xee,
                 key.low ^ 0x6c7967656e657261, key.high ^ 0x7465646279746573};
  const uint64_t length = message.size();
  for (; message.size() >= 8; message = message.subspan(8)) state.absorb(word_of(message.first(8)));
  state.absorb(word_of(message) | length << 56);

  BlockHash hash;
  state.v2 ^= 0xee;
  hash.low = state.squeeze();
  state.v1 ^= 0xdd;
  hash.high = state.squeeze();
  return hash;
}

BlockHash root_hash(uint64_t seed, uint64_t adapter, std::string_view salt) {
  return sip_hash({.low = seed, .high = adapter}, std::as_bytes(std::span(salt)));
}

}  // namespace relight::core
