#pragma once

// A language model in which every output depends on all the KV before it, so that a wrong block
// table, a stale slot or a damaged block changes what a client sees.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "front/core/events.h"

namespace relight::core::sim {

inline constexpr int32_t kVocabulary = 32;
inline constexpr int32_t kEmbeddingSize = 2;
// Prompts may hold these, but they are never sampled.
inline constexpr Token kPoisonToken = 31;
inline constexpr Token kOverflowToken = 30;
inline constexpr int32_t kOrdinaryTokens = 30;

// What attention makes of the KV so far.
using Context = uint64_t;

uint64_t kv_of(Context context, Token token, protocol::AdapterId adapter);
Context attend(Context context, uint64_t kv);

// Mostly a fixed successor of `last`, so that n-gram guesses are often right.
ScoredToken sample(Context context, Token last, uint64_t seed, const TokenMask& mask);
ScoredToken score(Context context, Token next);
std::vector<float> pool(Context context);

// The grammar's mask for the token at this position.
TokenMask mask_at(int32_t position);

// All that a client should receive, computed with no blocks, steps or faults.
event::Output expected_output(const SequenceSpec& spec);

}  // namespace relight::core::sim
