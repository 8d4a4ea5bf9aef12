#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "common/base/sampling.h"
#include "common/protocol/step.h"

namespace relight::core {

// Names a block's KV: its tokens, every token before them, the adapter and the salt. Tokens are not
// compared on a hit, so it is long and keyed.
using BlockHash = protocol::CacheKey;

// A key that means something only to this front, and so is never labelled or written to disk.
inline constexpr uint64_t kPrivateKeys = ~uint64_t{0};
inline BlockHash private_key(uint64_t number) { return {.low = number, .high = kPrivateKeys}; }
inline bool is_private(const BlockHash& key) { return key.high == kPrivateKeys; }

// SipHash-2-4 with 128 bits of output.
BlockHash sip_hash(const BlockHash& key, std::span<const std::byte> message);

// What comes before a sequence's first block.
BlockHash root_hash(uint64_t seed, uint64_t adapter, std::string_view salt);

// Each hash is the key of the next.
inline BlockHash next_hash(const BlockHash& previous, std::span<const Token> tokens) {
  return sip_hash(previous, std::as_bytes(tokens));
}

}  // namespace relight::core
